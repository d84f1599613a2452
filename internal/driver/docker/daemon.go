package docker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

// answerTimeout keeps a plan from hanging on a daemon that takes connections and says nothing.
const answerTimeout = time.Minute

// A daemon is what Docker says of itself.
type daemon struct {
	system.Info
	// id is the middle part of its sandboxes' IDs.
	id string
}

// daemon asks until it has had one answer: Docker may be started later in the same apply.
func (d *dockerDriver) daemon(ctx context.Context) (*daemon, error) {
	d.examining.Lock()
	defer d.examining.Unlock()
	if d.examined != nil {
		return d.examined, nil
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	answer, err := d.api.Info(ctx, client.InfoOptions{})
	if err == nil && answer.Info.ID == "" {
		err = errors.New("what answers there is not a Docker daemon")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot reach Docker at %s: %w; start it and check that this user may use it, or name another with docker.host or DOCKER_HOST", d.endpoint, err)
	}
	d.examined = &daemon{Info: answer.Info, id: fmt.Sprintf("%x", sha256.Sum256([]byte(answer.Info.ID)))[:8]}
	return d.examined, nil
}

func (m *daemon) platform() v1.Platform {
	arch := map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[m.Architecture]
	return v1.Platform{OS: m.OSType, Architecture: cmp.Or(arch, m.Architecture)}
}

// sharesKernel reports whether a runtime's containers use the daemon's kernel, and so its
// namespaces. Others, such as gVisor, have their own network and may keep writes to themselves.
func (m *daemon) sharesKernel(runtime string) bool {
	found := m.Runtimes[runtime]
	return slices.Contains([]string{"runc", "crun", "io.containerd.runc.v2"}, path.Base(cmp.Or(found.Path, found.Type, runtime)))
}

func (m *daemon) hasContainerdStore() bool {
	return slices.Contains(m.DriverStatus, [2]string{"driver-type", "io.containerd.snapshotter.v1"})
}

// seccomp returns the daemon's default profile, or "" when it has no seccomp.
func (m *daemon) seccomp() string {
	for _, option := range m.SecurityOptions {
		if profile, ok := strings.CutPrefix(option, "name=seccomp,profile="); ok {
			return profile
		}
	}
	return ""
}

func (d *dockerDriver) runtime(m *daemon) string { return cmp.Or(d.options.Runtime, m.DefaultRuntime) }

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
