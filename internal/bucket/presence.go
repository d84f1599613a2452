package bucket

import (
	"context"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/singleflight"
)

// HasBlobs reports whether every blob is there at its full size. It reads no content.
func (b *Bucket) HasBlobs(ctx context.Context, blobs ...Blob) (bool, error) {
	return b.allPresent(ctx, blobs, b.store.blobSize)
}

func (b *Bucket) allPresent(ctx context.Context, blobs []Blob, sizeOf func(context.Context, v1.Hash) (int64, error)) (bool, error) {
	if err := b.checkFormat(ctx); err != nil {
		return false, err
	}
	err := forEach(ctx, distinct(blobs), func(ctx context.Context, blob Blob) error {
		size, err := sizeOf(ctx, blob.Digest)
		if err == nil && size != blob.Size {
			return ErrNotFound
		}
		return err
	})
	return err == nil, b.wrap(ignoreNotFound(err))
}

// distinct also drops zero values, which are parts that were never set.
func distinct[T comparable](items []T) []T {
	var zero T
	seen := map[T]bool{zero: true}
	var unique []T
	for _, item := range items {
		if !seen[item] {
			seen[item] = true
			unique = append(unique, item)
		}
	}
	return unique
}

// sightingLife is about one plan, in which many snapshots ask about the layers of one base.
const sightingLife = 10 * time.Second

// sightings remember that blobs were there, never that they were not.
type sightings struct {
	seen   memo[v1.Hash, sighting]
	asking singleflight.Group
}

type sighting struct {
	size int64
	at   time.Time
}

func (s *sightings) forget() { s.seen.values.Clear() }

// recentBlobSize may be out of date, so it is not used under a lease, whose holder builds on the answer.
func (b *Bucket) recentBlobSize(ctx context.Context, digest v1.Hash) (int64, error) {
	if b.scheme == schemeFile || b.holdsLease(ctx) {
		return b.store.blobSize(ctx, digest)
	}
	// The request outlives its first caller, since others may be waiting for it.
	answer := b.sightings.asking.DoChan(digest.String(), func() (any, error) {
		if seen, ok := b.sightings.seen.get(digest); ok && time.Since(seen.at) < sightingLife {
			return seen.size, nil
		}
		size, err := b.store.blobSize(context.WithoutCancel(ctx), digest)
		if err == nil {
			b.sightings.seen.set(digest, sighting{size, time.Now()})
		}
		return size, err
	})
	select {
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	case result := <-answer:
		size, _ := result.Val.(int64)
		return size, result.Err
	}
}
