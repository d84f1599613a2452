package local

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent/cgroup"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

var controllerOf = map[driver.Feature]cgroup.Controller{
	driver.CPULimit:     cgroup.CPU,
	driver.MemoryLimit:  cgroup.Memory,
	driver.ProcessLimit: cgroup.Pids,
}

// cgroups is how this user gets control groups on this host.
type cgroups struct {
	description string
	// missing gives, for each controller that cannot be used, the cause and the fix.
	missing map[cgroup.Controller]string
	// systemd hands out the groups, when it is set.
	systemd *systemd
	// swap says whether swap can be limited along with memory.
	swap bool
}

func (c cgroups) usable() bool { return len(c.missing) < len(cgroup.Controllers) }

func (c *cgroups) offer(offered []cgroup.Controller, why string) {
	c.missing = map[cgroup.Controller]string{}
	for _, controller := range cgroup.Controllers {
		if !slices.Contains(offered, controller) {
			c.missing[controller] = why
		}
	}
}

func findCgroups() cgroups {
	if !cgroup.Unified() {
		return findLegacyCgroups()
	}
	c := cgroups{description: "version 2", swap: true}
	manager, err := findSystemd()
	switch {
	case err == nil:
		c.description, c.systemd = "version 2, delegated by systemd", manager
		c.offer(cgroup.Offered(manager.cgroup), "systemd does not delegate that controller to users; put `[Service]` and `Delegate=cpu memory pids` "+
			"in /etc/systemd/system/user@.service.d/delegate.conf, run `sudo systemctl daemon-reload` and log in again")
	case os.Geteuid() == 0:
		c.offer(enableAtRoot(), "the cgroup tree is read-only, or its root holds processes; in a container, run with --privileged and --cgroupns=host")
	default:
		c.offer(nil, fmt.Sprintf("an ordinary user gets cgroups from their systemd session, and %v; "+
			"log in directly rather than with su or sudo, or run `sudo loginctl enable-linger $USER`", err))
	}
	return c
}

func enableAtRoot() []cgroup.Controller {
	return slices.DeleteFunc(cgroup.Offered(cgroup.Root), func(controller cgroup.Controller) bool {
		return os.WriteFile(filepath.Join(cgroup.Root, "cgroup.subtree_control"), []byte("+"+controller), 0) != nil
	})
}

// findLegacyCgroups nests sandboxes below the caller's own groups, so that its limits still hold.
func findLegacyCgroups() cgroups {
	c := cgroups{description: "version 1"}
	own, _ := cgroup.Of(os.Getpid()) // with no groups, nothing is offered
	c.offer(slices.DeleteFunc(slices.Clone(cgroup.Controllers), func(controller cgroup.Controller) bool {
		return unix.Access(own.Dir(controller), unix.W_OK) != nil
	}), "this host has cgroup v1, and this user has no writable cgroup in it; run as root, or boot with systemd.unified_cgroup_hierarchy=1 for cgroup v2")
	_, err := os.Stat(filepath.Join(own.Dir(cgroup.Memory), "memory.memsw.limit_in_bytes"))
	c.swap = err == nil
	return c
}

// place readies the cgroups for a sandbox, and returns what goes before each container's name in its path.
func (c cgroups) place(ctx context.Context, name string, supervisor int) (prefix string, err error) {
	switch {
	case !c.usable() || !cgroup.Unified():
		return "", nil
	case c.systemd == nil:
		return "/", nil
	}
	scope, err := c.systemd.startScope(ctx, name+".scope", supervisor)
	if err == nil {
		err = cgroup.Subdivide(scope, supervisor)
	}
	if err != nil {
		return "", fmt.Errorf("getting a cgroup from systemd: %w", err)
	}
	return strings.TrimPrefix(scope, cgroup.Root) + "/", nil
}

// limits leaves out what cannot be enforced, which Capabilities.Check has had the user waive.
func (c cgroups) limits(l spec.Limits) cgroup.Limits {
	var limits cgroup.Limits
	if c.missing[cgroup.CPU] == "" {
		limits.CPUQuota = int64(l.CPU) * cgroup.CPUPeriod / 1000
	}
	if c.missing[cgroup.Memory] == "" {
		limits.Memory = int64(l.Memory)
	}
	if c.missing[cgroup.Pids] == "" && l.MaxProcesses > 0 {
		limits.Pids = l.MaxProcesses + agent.Threads
	}
	return limits
}
