package local

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent/host"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/scratch"
)

// Users may delete the cache at any time, so the layers under a lasting sandbox move out
// of it, and leave links behind. A mount does not notice. They move back when no sandbox's
// links lead to them any more.

func (d *localDriver) pinnedDir() string { return filepath.Join(d.options.DataDir, "layers-in-use") }

func (d *localDriver) withPinsLocked(ctx context.Context, change func() error) error {
	lock := flock.New(filepath.Join(d.options.DataDir, markerFile+".lock"))
	if _, err := lock.TryLockContext(ctx, pollInterval); err != nil {
		return err
	}
	defer lock.Close()
	return change()
}

// layerLinks maps each of a sandbox's links to the directory of the layer that it leads into.
func layerLinks(sandboxDir string) map[string]string {
	links := map[string]string{}
	for index := 0; ; index++ {
		dir := filepath.Join(sandboxDir, host.ContainerDir(index), host.LowerDir)
		entries, err := os.ReadDir(dir)
		if err != nil {
			return links
		}
		for _, entry := range entries {
			if target, err := os.Readlink(filepath.Join(dir, entry.Name())); err == nil {
				links[filepath.Join(dir, entry.Name())] = filepath.Dir(target)
			}
		}
	}
}

func exchange(a, b string) error {
	return unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE)
}

func (d *localDriver) pin(ctx context.Context, sandboxDir string) error {
	return d.withPinsLocked(ctx, func() error {
		if err := os.MkdirAll(d.pinnedDir(), 0o700); err != nil {
			return err
		}
		for link, cached := range layerLinks(sandboxDir) {
			pinned, err := d.moveOut(cached)
			if errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EINVAL) {
				continue // the cache is on a filesystem of its own, and must stay
			}
			if err != nil {
				return err
			}
			if err := errors.Join(os.Remove(link), os.Symlink(filepath.Join(pinned, host.UpperDir), link)); err != nil {
				return err
			}
		}
		return nil
	})
}

// moveOut returns where a cached layer is afterwards. The name there says where it came from.
func (d *localDriver) moveOut(cached string) (string, error) {
	if pinned, err := os.Readlink(cached); err == nil || filepath.Dir(cached) == d.pinnedDir() {
		return cmp.Or(pinned, cached), nil
	}
	name := strings.Join([]string{filepath.Base(filepath.Dir(cached)), filepath.Base(cached), scratch.RandomID()}, "-")
	pinned := filepath.Join(d.pinnedDir(), name)
	// A link to itself becomes, in one step, the link from the cache.
	if err := os.Symlink(pinned, pinned); err != nil {
		return "", err
	}
	if err := exchange(pinned, cached); err != nil {
		return "", errors.Join(err, os.Remove(pinned))
	}
	return pinned, nil
}

// unpin returns to the cache, or removes, every layer that no sandbox uses.
func (d *localDriver) unpin(ctx context.Context) error {
	if entries, _ := os.ReadDir(d.pinnedDir()); len(entries) == 0 {
		return nil
	}
	return d.withPinsLocked(ctx, func() error {
		sandboxes, err := scratch.List(d.sandboxesDir())
		if err != nil {
			return err
		}
		used := map[string]bool{}
		for _, sandbox := range sandboxes {
			for _, layer := range layerLinks(sandbox) {
				used[filepath.Base(layer)] = true
			}
		}
		entries, err := os.ReadDir(d.pinnedDir())
		for _, entry := range entries {
			if !used[entry.Name()] {
				err = errors.Join(err, d.moveBack(ctx, filepath.Join(d.pinnedDir(), entry.Name())))
			}
		}
		return err
	})
}

func (d *localDriver) moveBack(ctx context.Context, pinned string) error {
	flavour, rest, _ := strings.Cut(filepath.Base(pinned), "-")
	chain, _, _ := strings.Cut(rest, "-")
	cached := filepath.Join(d.layersDir(), flavour, chain)
	if target, _ := os.Readlink(cached); filepath.Base(target) == filepath.Base(pinned) {
		if err := exchange(pinned, cached); err != nil {
			return err
		}
	} else if helper, err := d.helper(); err != nil {
		return err
	} else if err := helper.empty(ctx, pinned); err != nil {
		return err
	}
	return os.Remove(pinned)
}
