package local

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent/host"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/image"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/scratch"
)

// A layer is complete once it has a stamp. Flushing it to disk first would double the
// time to unpack, so the stamp holds the boot ID and is void after a crash. A later use
// flushes the layer, when that is cheap, and makes the stamp permanent.
const (
	stampFile      = "unpacked"
	permanentStamp = "flushed"
	// Linux has written a file back by then, unless it is told otherwise.
	writebackDelay = 35 * time.Second
)

// A layerCache holds layers as an overlay needs them, each unpacked once.
type layerCache struct {
	dir    string
	helper *helper
}

func newLayerCache(layersDir string, h *helper) layerCache {
	// Owners on disk depend on the ID maps, and whiteouts on the kind of overlay.
	flavour := shortHash(slices.Concat(h.ids.users, h.ids.groups, []string{strconv.FormatBool(h.rootless)})...)
	return layerCache{dir: filepath.Join(layersDir, flavour), helper: h}
}

// dirsOf names a layer by itself and all below it, since it can write through their links
// and into their directories.
func (c layerCache) dirsOf(layers []image.Layer) (dirs []string) {
	chain := ""
	for _, layer := range layers {
		chain = fmt.Sprintf("%x", sha256.Sum256([]byte(chain+" "+layer.DiffID.String())))
		dirs = append(dirs, filepath.Join(c.dir, chain))
	}
	return dirs
}

// unpack returns the files of each layer, lowest first.
func (c layerCache) unpack(ctx context.Context, layers []image.Layer) ([]string, error) {
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return nil, err
	}
	dirs := c.dirsOf(layers)
	var files []string
	for _, dir := range dirs {
		files = append(files, filepath.Join(dir, host.UpperDir))
	}
	if len(incomplete(dirs)) == 0 {
		return files, nil
	}
	// Of many sandboxes that start from one image, the first downloads it.
	unlock, err := lockFile(ctx, dirs[len(dirs)-1]+".image.lock")
	if err != nil {
		return nil, err
	}
	defer unlock()
	positions := incomplete(dirs)
	var missing []image.Layer
	for _, position := range positions {
		missing = append(missing, layers[position])
	}
	missing, release := image.FetchAhead(ctx, missing, c.dir)
	defer release()
	for n, position := range positions {
		if err := c.unpackOne(ctx, missing[n], dirs[position], files[:position]); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func incomplete(dirs []string) (positions []int) {
	for position, dir := range dirs {
		if !isComplete(dir) {
			positions = append(positions, position)
		}
	}
	return positions
}

func lockFile(ctx context.Context, path string) (unlock func(), err error) {
	lock := flock.New(path)
	_, err = lock.TryLockContext(ctx, pollInterval)
	return func() { _ = lock.Close() }, err
}

func (c layerCache) unpackOne(ctx context.Context, layer image.Layer, dir string, below []string) error {
	unlock, err := lockFile(ctx, dir+".lock")
	if err != nil {
		return err
	}
	defer unlock()
	if isComplete(dir) {
		return nil
	}
	if _, err := os.Stat(dir); err != nil {
		_ = os.Remove(dir) // a link to a layer in use, from before data_dir was moved
	}
	if err := errors.Join(c.helper.empty(ctx, dir), linkLayers(dir, below)); err != nil {
		return err
	}
	err = layer.Extract(ctx, func(tar io.Reader) error { return c.helper.run(ctx, host.Unpack, dir, tar, nil) })
	if err != nil {
		return errors.Join(err, c.helper.empty(context.WithoutCancel(ctx), dir))
	}
	return scratch.WriteFile(filepath.Join(dir, stampFile), []byte(bootID()), 0o600)
}

func linkLayers(dir string, layers []string) error {
	links := filepath.Join(dir, host.LowerDir)
	err := os.MkdirAll(links, 0o700)
	for position, layer := range layers {
		err = errors.Join(err, os.Symlink(layer, filepath.Join(links, strconv.Itoa(position))))
	}
	return err
}

func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // every kernel with overlays has it
	return "boot " + strings.TrimSpace(string(id))
}

func isComplete(dir string) bool {
	path := filepath.Join(dir, stampFile)
	stamp, err := os.ReadFile(path)
	if err != nil || string(stamp) != bootID() {
		return string(stamp) == permanentStamp
	}
	if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()) > writebackDelay {
		go makePermanent(dir)
	}
	return true
}

// makePermanent may be cut short by the process's exit. The next use then tries again.
func makePermanent(dir string) {
	handle, err := os.Open(dir)
	if err != nil {
		return
	}
	defer handle.Close()
	if unix.Syncfs(int(handle.Fd())) == nil {
		_ = scratch.WriteFile(filepath.Join(dir, stampFile), []byte(permanentStamp), 0o600)
	}
}
