package local

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent/host"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/scratch"
)

// A machine is what this host offers.
type machine struct {
	helper  *helper
	runtime ociRuntime
	cgroups cgroups
	// cannotFilter is why this host cannot enforce a network policy, if it cannot.
	cannotFilter string
}

func (d *localDriver) examine() (m *machine, err error) {
	if _, err := d.hostID(); err != nil {
		return nil, err
	}
	m = new(machine)
	var runtimeErr error
	var asking sync.WaitGroup
	asking.Go(func() { m.runtime, runtimeErr = findRuntime(d.options.Runtime) })
	m.helper, err = d.helper()
	m.cgroups = findCgroups()
	if asking.Wait(); runtimeErr != nil || err != nil {
		return nil, errors.Join(runtimeErr, err)
	}
	if m.cannotFilter, err = d.probe(m.helper); err != nil {
		return nil, err
	}
	return m, nil
}

func (d *localDriver) probedFile() string { return filepath.Join(d.cacheDir(), "probed") }

// probe tries what a sandbox needs of the kernel. That takes a fifth of a start, so a success is
// remembered until the next boot. Should the host change before that, a start fails with the same reason.
func (d *localDriver) probe(h *helper) (cannotFilter string, err error) {
	if err := os.MkdirAll(d.sandboxesDir(), 0o700); err != nil {
		return "", err
	}
	circumstances := shortHash(bootID(), h.program, h.ids.String())
	if last, _ := os.ReadFile(d.probedFile()); string(last) == circumstances {
		return "", nil
	}
	dir, err := scratch.New(d.sandboxesDir())
	if err != nil {
		return "", err
	}
	var printed strings.Builder
	err = h.run(context.Background(), host.Probe, dir.Path, nil, &printed)
	if err = cmp.Or(err, h.remove(context.Background(), dir)); err == nil && printed.Len() == 0 {
		_ = scratch.WriteFile(d.probedFile(), []byte(circumstances), 0o600) // otherwise it is tried again
	}
	return printed.String(), err
}

// Examine makes Capabilities try everything afresh.
func (d *localDriver) Examine(context.Context) error { return os.RemoveAll(d.probedFile()) }
