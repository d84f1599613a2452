package docker

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

func (d *dockerDriver) Capabilities(ctx context.Context) (driver.Capabilities, error) {
	m, err := d.daemon(ctx)
	if err == nil {
		err = d.checkUsable(m)
	}
	if err != nil {
		return driver.Capabilities{}, fmt.Errorf("the docker driver cannot run sandboxes here: %w", err)
	}
	return driver.Capabilities{
		Driver: Name, Platform: m.platform(), Lacks: m.lacks(d.runtime(m)),
		Notes: []string{
			fmt.Sprintf("daemon: Docker %s at %s", m.ServerVersion, d.endpoint),
			"runtime: " + d.runtime(m), "network: " + d.network(), fmt.Sprintf("cgroups: version %s, by %s", m.CgroupVersion, m.CgroupDriver),
		},
	}, nil
}

func (d *dockerDriver) checkUsable(m *daemon) error {
	runtime := d.runtime(m)
	_, known := m.Runtimes[runtime]
	switch {
	case m.OSType != "linux":
		return fmt.Errorf("the daemon at %s runs %s containers; switch it to Linux containers", d.endpoint, m.OSType)
	case m.seccomp() == "":
		return fmt.Errorf("the daemon at %s has no seccomp, which confines a sandbox; use a build and a kernel that have it", d.endpoint)
	case !known && !strings.HasPrefix(runtime, "io.containerd."): // a shim needs no entry
		return fmt.Errorf("docker.runtime: the daemon has no runtime %q; %s", runtime, spec.Suggest(runtime, slices.Sorted(maps.Keys(m.Runtimes))))
	}
	return nil
}

func (m *daemon) lacks(runtime string) map[driver.Feature]driver.Lack {
	lacks := map[driver.Feature]driver.Lack{}
	for feature, enforced := range map[driver.Feature]bool{driver.CPULimit: m.CPUCfsQuota && m.CPUCfsPeriod, driver.MemoryLimit: m.MemoryLimit, driver.ProcessLimit: m.PidsLimit} {
		if !enforced || m.CgroupDriver == "none" {
			lacks[feature] = driver.Lack{Why: "the daemon has no cgroup controller for that, as `docker info` warns; rootless Docker needs cgroup v2, with cpu, memory and pids delegated by systemd"}
		}
	}
	if !m.sharesKernel(runtime) {
		maps.Copy(lacks, LacksUnder(runtime))
	}
	return lacks
}

// LacksUnder is what no daemon can do with a runtime that has a kernel of its own.
func LacksUnder(runtime string) map[driver.Feature]driver.Lack {
	lacks := map[driver.Feature]driver.Lack{}
	for _, feature := range []driver.Feature{
		driver.NetworkPolicy, driver.Domains, driver.LastingDomains, driver.Ports, driver.Sidecars, driver.ProcessLimit, driver.StorageLimit,
	} {
		lacks[feature] = driver.Lack{Why: fmt.Sprintf("the runtime %q gives each container a network, processes and files of its own, out of Docker's sight; set docker = { runtime = \"runc\" }, or do without", runtime)}
	}
	return lacks
}
