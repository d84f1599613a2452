package bucket

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

// A Step is what one finished step left.
type Step struct {
	Layer      Blob            `json:"layer"`
	MediaType  types.MediaType `json:"media_type"`
	DiffID     v1.Hash         `json:"diff_id"`
	Result     Blob            `json:"result"`
	FinishedAt time.Time       `json:"finished_at"`
}

// Progress is an entry of the step cache. It lists every step so far, since mixing
// steps of different bakes could assemble an image that never existed.
type Progress struct {
	Steps []Step `json:"steps"`
}

// Blobs lists what the steps need.
func (p Progress) Blobs() []Blob {
	var blobs []Blob
	for _, step := range p.Steps {
		blobs = append(blobs, step.Layer, step.Result)
	}
	return blobs
}

// A cacheEntry is the record of a Progress.
type cacheEntry struct {
	Progress
	UsedAt time.Time `json:"used_at,omitzero"`
}

func (e cacheEntry) check() error {
	for _, step := range e.Steps {
		if slices.Contains([]v1.Hash{step.Layer.Digest, step.DiffID, step.Result.Digest}, v1.Hash{}) {
			return errors.New("it lacks a step's digest")
		}
	}
	return nil
}

func (e cacheEntry) lastUse() time.Time {
	if e.UsedAt.IsZero() && len(e.Steps) > 0 {
		return e.Steps[len(e.Steps)-1].FinishedAt
	}
	return e.UsedAt
}

// Expiry is counted in days, so noting each of many hits would be wasted writes.
const refreshCacheAfter = time.Hour

// CachedProgress looks up a step key. An entry that is damaged or lacks a blob is a miss.
// A hit puts off the entry's expiry, if the bucket can be written to.
func (b *Bucket) CachedProgress(ctx context.Context, key string) (progress Progress, found bool, err error) {
	entry, at, err := getRecord[cacheEntry](ctx, b, recordKey{kindStep, key})
	if errors.Is(err, ErrNotFound) || errors.Is(err, errUnreadable) {
		return Progress{}, false, nil
	}
	if err != nil {
		return Progress{}, false, err
	}
	found, err = b.HasBlobs(ctx, entry.Blobs()...)
	if found && time.Since(entry.lastUse()) > refreshCacheAfter {
		entry.UsedAt = time.Now().UTC()
		_ = putRecord(ctx, b, recordKey{kindStep, key}, entry, at) // failing costs at most a rerun
	}
	return entry.Progress, found, err
}

// CacheProgress stores an entry under the key of its last step, which is 64 hexadecimal digits.
func (b *Bucket) CacheProgress(ctx context.Context, key string, progress Progress) error {
	if !blobName.MatchString(key) {
		return fmt.Errorf("%q is not a step key; give 64 hexadecimal digits", key)
	}
	if err := b.ensure(ctx); err != nil {
		return err
	}
	return putRecord(ctx, b, recordKey{kindStep, key}, cacheEntry{progress, time.Now().UTC()}, anyRevision)
}

// PutResult stores a command's result.
func (b *Bucket) PutResult(ctx context.Context, result spec.Result) (Blob, error) {
	return putDocument(ctx, b, result)
}

// Result reads what PutResult stored.
func (b *Bucket) Result(ctx context.Context, blob Blob) (spec.Result, error) {
	return getDocument[spec.Result](ctx, b, blob)
}
