// Package bucket keeps snapshots, templates and the step cache. A bucket holds blobs,
// named by their digest, and small records that point at them. Blobs are written first
// and a record last, in one write, so a name always leads to something complete.
package bucket

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/scratch"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

// formatVersion changes when an older release would misread or damage a bucket.
const formatVersion = 1

// A Bucket is safe for concurrent use, also by other processes.
type Bucket struct {
	Location
	store              store
	readable, writable atomic.Bool
}

// format is the bucket's own record.
type format struct {
	Format int `json:"format"`
}

// Open does no I/O: a bucket that does not exist reads as empty, and the first write creates it.
func Open(url string) (*Bucket, error) {
	location, err := Parse(url)
	if err != nil {
		return nil, err
	}
	return &Bucket{Location: location, store: directory{location.dir}}, nil
}

func (b *Bucket) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("bucket %s: %w", b.URL, err)
}

// Exists reports whether the bucket has ever been written to.
func (b *Bucket) Exists(ctx context.Context) (bool, error) {
	data, _, err := b.store.readRecord(ctx, formatKey)
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	if err != nil {
		return false, b.wrap(err)
	}
	var found format
	if err := json.Unmarshal(data, &found); err != nil || found.Format < 1 {
		return false, b.wrap(errors.New("its format record is damaged; restore it from a backup"))
	}
	if found.Format > formatVersion {
		return false, b.wrap(fmt.Errorf("it is in format %d, and this release knows only up to %d; upgrade the provider", found.Format, formatVersion))
	}
	return true, nil
}

func (b *Bucket) checkFormat(ctx context.Context) error {
	if b.readable.Load() {
		return nil
	}
	_, err := b.Exists(ctx)
	b.readable.Store(err == nil)
	return err
}

// Prepare creates the bucket if it is missing, and proves that it can be written to.
func (b *Bucket) Prepare(ctx context.Context) error {
	if b.writable.Load() {
		return nil
	}
	exists, err := b.Exists(ctx)
	if err != nil {
		return err
	}
	if err := b.store.create(ctx); err != nil {
		return b.wrap(err)
	}
	_ = scratch.Sweep(b.store.stagingDir(), (*scratch.Dir).Remove) // another user's leftovers are theirs to sweep
	if !exists {
		err = putRecord(ctx, b, formatKey, format{Format: formatVersion}, absent)
		if err != nil && !errors.Is(err, errConflict) {
			return err
		}
	}
	probe := recordKey{kindStep, strings.Repeat("0", 64)}
	if err := putRecord(ctx, b, probe, Progress{}, anyRevision); err != nil {
		return fmt.Errorf("%w; the bucket must be writable", err)
	}
	err = b.store.deleteRecord(ctx, probe)
	b.writable.Store(err == nil)
	return b.wrap(err)
}

// Names lists the records of a kind, in order.
func (b *Bucket) Names(ctx context.Context, kind Kind) ([]string, error) {
	if err := b.checkFormat(ctx); err != nil {
		return nil, err
	}
	names, err := b.store.listRecords(ctx, kind)
	names = validNames(kind, names)
	slices.Sort(names)
	return names, b.wrap(err)
}

// validNames drops what this provider cannot have written.
func validNames(kind Kind, names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool {
		if kind == kindStep {
			return !blobName.MatchString(name)
		}
		return spec.CheckName(name) != nil
	})
}

// Destroy removes all that this provider put in the bucket. Unless force is set, it
// refuses while any name remains.
func (b *Bucket) Destroy(ctx context.Context, force bool) error {
	var remaining []string
	for _, kind := range namedKinds {
		names, err := b.Names(ctx, kind)
		if err != nil {
			return err
		}
		for _, name := range names {
			remaining = append(remaining, string(kind)+"/"+name)
		}
	}
	if len(remaining) > 0 && !force {
		return b.wrap(fmt.Errorf("it still holds %d names (%s); destroy those first, or apply force_destroy = true and destroy again",
			len(remaining), strings.Join(remaining[:min(len(remaining), 10)], ", ")))
	}
	b.writable.Store(false)
	return b.wrap(b.store.erase(ctx))
}
