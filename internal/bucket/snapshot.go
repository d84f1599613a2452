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

// A Snapshot is a name and the versions that it has had, newest first.
type Snapshot struct {
	Entry
	Versions []Version `json:"versions"`
}

// A Version is one image that a name has stood for.
type Version struct {
	Digest v1.Hash `json:"digest"`
	// CreatedAt is when the name moved to it, and so when the one before was superseded.
	CreatedAt time.Time `json:"created_at"`
	Details   Blob      `json:"details"`
}

// Details is all that is known of a version beyond its image.
type Details struct {
	// Template is what the version was made from, with the version as its image.
	Template spec.Template `json:"template"`
	Manifest Blob          `json:"manifest"`
	// ImageBlobs are the image's configuration and layers.
	ImageBlobs []Blob `json:"image_blobs"`
	// BaseBlobs are the documents by which BaseDigest loads from this bucket.
	BaseBlobs   []Blob            `json:"base_blobs,omitempty"`
	BaseDigest  string            `json:"base_digest"`
	Platform    string            `json:"platform"`
	Fingerprint Fingerprint       `json:"fingerprint"`
	Inputs      map[string]string `json:"inputs,omitempty"`
	StepKeys    map[string]string `json:"step_keys,omitempty"`
	Pins
	Progress Progress      `json:"progress"`
	Results  []NamedResult `json:"results,omitempty"`
}

// Pins are what a bake looked up, and a plan must take as it stands.
type Pins struct {
	// Commits maps a hash of each git step's URL, ref and triggers to its commit.
	Commits map[string]string `json:"commits,omitempty"`
	// Captured is the spec of the sandbox that the version was captured from, if it was.
	Captured string `json:"captured,omitempty"`
}

// A Fingerprint lets a plan tell how much of a recipe has changed, with no I/O.
type Fingerprint struct {
	// Base covers what makes the base's tag be resolved again.
	Base string `json:"base"`
	// Image covers all that goes into the image.
	Image string `json:"image"`
	// Checks covers the checks and the template that they run under.
	Checks string `json:"checks"`
}

// A NamedResult points at the result of a step or check.
type NamedResult struct {
	Name   string `json:"name"`
	Blob   Blob   `json:"blob"`
	Cached bool   `json:"cached,omitempty"`
	Failed bool   `json:"failed,omitempty"`
}

// SizeBytes is the image's size as stored, the base's layers included.
func (d Details) SizeBytes() int64 {
	size := d.Manifest.Size
	for _, blob := range d.ImageBlobs {
		size += blob.Size
	}
	return size
}

// Blobs lists what a restore and a reader of results need.
func (d Details) Blobs() []Blob {
	blobs := append([]Blob{d.Manifest}, d.ImageBlobs...)
	for _, result := range d.Results {
		blobs = append(blobs, result.Blob)
	}
	return blobs
}

// Current is the version that the name stands for.
func (s Snapshot) Current() Version { return s.Versions[0] }

// Snapshot reads a name. What it returns has at least one version.
func (b *Bucket) Snapshot(ctx context.Context, name string) (Snapshot, error) {
	key := recordKey{KindSnapshot, name}
	snapshot, _, err := getRecord[Snapshot](ctx, b, key)
	if err == nil && len(snapshot.Versions) == 0 {
		err = b.wrap(fmt.Errorf("%s: %w", key, errUnreadable))
	}
	return snapshot, err
}

// Details reads a version's details.
func (b *Bucket) Details(ctx context.Context, version Version) (Details, error) {
	details, err := getDocument[Details](ctx, b, version.Details)
	details.Template = b.restored(details.Template)
	return details, err
}

// Intact returns a version's details, and whether the bucket has all of its blobs.
func (b *Bucket) Intact(ctx context.Context, version Version) (Details, bool, error) {
	details, err := b.Details(ctx, version)
	if errors.Is(err, ErrNotFound) || errors.Is(err, ErrCorrupt) {
		return Details{}, false, nil
	}
	if err != nil {
		return Details{}, false, err
	}
	intact, err := b.HasBlobs(ctx, details.Blobs()...)
	return details, intact, err
}

// Publish moves a name to a version whose blobs are all stored.
func (b *Bucket) Publish(ctx context.Context, entry Entry, details Details, mode WriteMode) error {
	details.Template = b.stored(details.Template)
	document, err := putDocument(ctx, b, details)
	if err != nil {
		return err
	}
	version := Version{Digest: details.Manifest.Digest, CreatedAt: time.Now().UTC(), Details: document}
	err = updateRecord(ctx, b, recordKey{KindSnapshot, entry.Name}, mode, func(record *Snapshot) error {
		if len(record.Versions) > 0 && record.Current().Digest == version.Digest {
			version.CreatedAt = record.Current().CreatedAt
		}
		older := slices.DeleteFunc(record.Versions, func(v Version) bool { return v.Digest == version.Digest })
		*record = Snapshot{Entry: entry, Versions: append([]Version{version}, older...)}
		return nil
	})
	if err != nil {
		return err
	}
	// The name has moved, so failing now would leave a snapshot that no state knows of.
	_ = b.store.tag(context.WithoutCancel(ctx), entry.Name,
		&v1.Descriptor{MediaType: types.OCIManifestSchema1, Digest: version.Digest, Size: details.Manifest.Size})
	return nil
}
