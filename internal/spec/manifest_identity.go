package spec

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A sourced value remembers its field, since it may be the pod's or a container's.
type sourced[T any] struct {
	field string
	value *T
}

func (s *sourced[T]) from(read reader) reader {
	return func(d *decoder, field string, node *yaml.Node) {
		s.field = field
		read(d, field, node)
	}
}

// A manifestIdentity is the part of a securityContext that depends on the user.
type manifestIdentity struct {
	user, group, fsGroup sourced[int64]
	nonRoot              sourced[bool]
	drop                 sourced[[]string]
}

func id(target *sourced[int64]) reader {
	return target.from(checked(&target.value, integer, between(0, math.MaxInt32)))
}

func (i *manifestIdentity) fields() fields {
	const noProfile = "a template cannot choose a security profile"
	return fields{
		"runAsUser":    id(&i.user),
		"runAsGroup":   id(&i.group),
		"runAsNonRoot": i.nonRoot.from(boolean(&i.nonRoot.value)),
		"seccompProfile": object(fields{
			"type":             only("a sandbox always has the default seccomp profile", "RuntimeDefault"),
			"localhostProfile": refused(noProfile + "; remove it"),
		}),
	}.and(allRefused(noProfile+"; remove it", "appArmorProfile", "seLinuxOptions", "windowsOptions"))
}

func (i *manifestIdentity) podFields() fields {
	const imageGroups = "a user has only the groups that the image gives it"
	return i.fields().and(fields{
		"fsGroup":                  id(&i.fsGroup),
		"fsGroupChangePolicy":      ignored, // these two apply only to volumes
		"seLinuxChangePolicy":      ignored,
		"supplementalGroups":       refused(imageGroups + "; remove it, and list the user in the image's /etc/group"),
		"supplementalGroupsPolicy": only(imageGroups, "Merge"),
		"sysctls":                  refused("a template cannot change kernel settings; remove it"),
	})
}

func (i *manifestIdentity) containerFields() fields {
	const noPrivileges = "a sandbox never gains privileges"
	return i.fields().and(fields{
		"privileged":               onlyFalse(noPrivileges),
		"allowPrivilegeEscalation": onlyFalse(noPrivileges),
		"procMount":                only("kernel paths are always masked", "Default"),
		"capabilities": object(fields{
			"add":  refused(noPrivileges + "; remove it"),
			"drop": i.drop.from(textList(&i.drop.value)),
		}),
	})
}

func (i manifestIdentity) over(pod manifestIdentity) manifestIdentity {
	i.user, i.group = cmp.Or(i.user, pod.user), cmp.Or(i.group, pod.group)
	i.nonRoot, i.fsGroup = cmp.Or(i.nonRoot, pod.nonRoot), pod.fsGroup
	return i
}

// resolve gives the main container's user, or nil for the image's.
func (i manifestIdentity) resolve(d *decoder) *string {
	user, group := i.user.value, i.group.value
	if valueOf(user) == 0 {
		const fix = "set runAsUser to a user other than 0"
		if isTrue(i.nonRoot.value) {
			d.reject(i.nonRoot.field, "cannot be honoured: only runAsUser can show that the user is not root; %s", fix)
		}
		i.rejectDrop(d, fix)
	}
	// With no volumes, all that fsGroup does is add the user to a group.
	if i.fsGroup.value != nil && (group == nil || *group != *i.fsGroup.value) {
		d.reject(i.fsGroup.field, "cannot be honoured: a user is given only one group; set runAsGroup to the same, or remove it")
	}
	switch {
	case user != nil && group != nil:
		return new(fmt.Sprintf("%d:%d", *user, *group))
	case user != nil:
		return new(fmt.Sprint(*user))
	case group != nil:
		d.reject(i.group.field, "cannot be honoured without a user; set runAsUser too")
	}
	return nil
}

// rejectUser refuses whatever would choose a sidecar's user.
func (i manifestIdentity) rejectUser(d *decoder, fix string) {
	const cause = "cannot be honoured for a sidecar, which runs as its image's user"
	chosen := []string{i.user.field, i.group.field}
	if isTrue(i.nonRoot.value) {
		chosen = append(chosen, i.nonRoot.field)
	}
	for _, field := range chosen {
		if field != "" {
			d.reject(field, "%s; %s", cause, fix)
		}
	}
	if i.fsGroup.field != "" {
		d.reject(i.fsGroup.field, "%s; remove it", cause)
	}
}

// rejectDrop refuses to drop capabilities from what may be root, which lacks only NET_RAW of the usual set.
func (i manifestIdentity) rejectDrop(d *decoder, fix string) {
	if slices.ContainsFunc(valueOf(i.drop.value), func(name string) bool { return strings.TrimPrefix(name, "CAP_") != "NET_RAW" }) {
		d.reject(i.drop.field, "cannot be honoured: the container may run as root, which keeps its capabilities; %s", fix)
	}
}
