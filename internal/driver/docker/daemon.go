package docker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"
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
