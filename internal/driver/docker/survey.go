package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/volume"
	"github.com/moby/moby/client"
)

// Sandboxes outlive upgrades, so these are fixed.
const (
	labelPrefix = "io.github.sandbox-iac."
	// sandboxLabel is on every container and volume, with the last part of the sandbox's ID.
	sandboxLabel = labelPrefix + "sandbox"
	roleLabel    = labelPrefix + "role"
	// keyLabel opens a container's agent. No two have the same, as one workload can pose as another's dead agent.
	keyLabel = labelPrefix + "key"
	// recordLabel is on every container, with the record as it was at the start, and on a notice.
	recordLabel = labelPrefix + "record"
	cacheLabel  = labelPrefix + "cache"
)

// A container's role is the name that the template gives it, or one of these, which no sidecar can have.
const (
	gatewayRole = "_gateway"
	proxyRole   = "_proxy"
)

// remains are what the daemon has of one sandbox.
type remains struct {
	// containers is by role.
	containers map[string]container.Summary
	// notice is the record that sandbox.postNotice left, if it did.
	notice string
}

func labelled(name string) client.Filters {
	if name == "" {
		return client.Filters{}.Add("label", sandboxLabel)
	}
	return client.Filters{}.Add("label", sandboxLabel+"="+name)
}

// survey finds a sandbox, or all of them when name is empty. The result is by name.
func (d *dockerDriver) survey(ctx context.Context, name string) (map[string]*remains, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	containers, err := d.api.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: labelled(name)})
	var notices []volume.Volume
	if err == nil && (name == "" || !hasRole(containers.Items, gatewayRole)) {
		var listed client.VolumeListResult
		listed, err = d.api.VolumeList(ctx, client.VolumeListOptions{Filters: labelled(name).Add("label", recordLabel)})
		notices = listed.Items
	}
	if err != nil {
		return nil, fmt.Errorf("asking Docker at %s: %w", d.endpoint, err)
	}
	found := map[string]*remains{}
	of := func(labels map[string]string) *remains {
		if found[labels[sandboxLabel]] == nil {
			found[labels[sandboxLabel]] = &remains{containers: map[string]container.Summary{}}
		}
		return found[labels[sandboxLabel]]
	}
	for _, c := range containers.Items {
		// A user's container has the labels too when its image was committed from a sandbox.
		if isOurs(c) {
			of(c.Labels).containers[c.Labels[roleLabel]] = c
		}
	}
	for _, notice := range notices {
		of(notice.Labels).notice = notice.Labels[recordLabel]
	}
	return found, nil
}

func containerName(sandbox, role string) string { return "sandbox-" + sandbox + "-" + role }

func isOurs(c container.Summary) bool {
	return slices.Contains(c.Names, "/"+containerName(c.Labels[sandboxLabel], c.Labels[roleLabel]))
}

func hasRole(containers []container.Summary, role string) bool {
	return slices.ContainsFunc(containers, func(c container.Summary) bool { return isOurs(c) && c.Labels[roleLabel] == role })
}

func (r *remains) runs(role string) bool {
	state := r.containers[role].State
	return state == container.StateRunning || state == container.StatePaused
}

func (r *remains) anyRunning() bool {
	for role := range r.containers {
		if r.runs(role) {
			return true
		}
	}
	return false
}

// record is the newest that the labels have.
func (r *remains) record() (found record, err error) {
	text := r.notice
	for _, c := range r.containers {
		text = cmp.Or(text, c.Labels[recordLabel])
	}
	if json.Unmarshal([]byte(text), &found) != nil {
		return found, errors.New("its record cannot be read")
	}
	return found, nil
}
