package bucket

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

// An Entry is what every named record has.
type Entry struct {
	Name        string      `json:"name"`
	Description string      `json:"description,omitempty"`
	Labels      spec.Labels `json:"labels,omitempty"`
	// Owner identifies the resource that wrote the record last, if one did.
	Owner string `json:"owner,omitempty"`
}

// A WriteMode says whether a write may replace a record of the same name.
type WriteMode bool

// The write modes.
const (
	// Create fails with ErrExists when the name is taken. An entry with an owner takes over a
	// record whose content is the same.
	Create  WriteMode = true
	Replace WriteMode = false
)

func (k recordKey) String() string {
	noun := strings.TrimSuffix(string(k.kind), "s")
	if k.kind == KindPolicy {
		noun = "network policy"
	}
	return fmt.Sprintf("%s %q", noun, k.name)
}

// isOurs is false for what this release cannot have written.
func (k recordKey) isOurs() bool {
	switch k.kind {
	case kindStep:
		return blobName.MatchString(k.name)
	case kindLease, kindMarker:
		return claimName.MatchString(k.name)
	case kindMeta:
		return k == formatKey || k == settingsKey
	default:
		return slices.Contains(namedKinds, k.kind) && spec.CheckName(k.name) == nil
	}
}

func getRecord[T any](ctx context.Context, b *Bucket, key recordKey) (record T, at revision, err error) {
	if err := b.checkFormat(ctx); err != nil {
		return record, absent, err
	}
	data, at, err := b.store.readRecord(ctx, key)
	if err != nil {
		return record, absent, b.wrap(fmt.Errorf("%s: %w", key, err))
	}
	record, err = decodeRecord[T](key, data)
	return record, at, b.wrap(err)
}

func decodeRecord[T any](key recordKey, data []byte) (record T, err error) {
	err = json.Unmarshal(data, &record)
	if checked, ok := any(record).(interface{ check() error }); ok && err == nil {
		err = checked.check()
	}
	if err != nil {
		return record, fmt.Errorf("%s: %w (%w); upgrade the provider, or restore or delete the record", key, errUnreadable, err)
	}
	return record, nil
}

var errUnreadable = errors.New("the record is damaged, or was written by a newer release")

func putRecord[T any](ctx context.Context, b *Bucket, key recordKey, record T, expected revision) error {
	if err := stillClaimed(ctx); err != nil {
		return err
	}
	data, err := json.MarshalIndent(record, "", "  ")
	if err == nil {
		err = b.store.writeRecord(ctx, key, append(data, '\n'), expected)
	}
	return b.wrap(err)
}

// updateRecord applies change to the record, or to a zero one, until no other writer comes between.
func updateRecord[T any](ctx context.Context, b *Bucket, key recordKey, mode WriteMode, change func(*T) error) error {
	if !key.isOurs() { // a listing would miss it, and collection would take its blobs
		return b.wrap(spec.CheckName(key.name))
	}
	if err := b.ensure(ctx); err != nil {
		return err
	}
	defer b.lockName(key)()
	for ctx.Err() == nil {
		record, at, err := getRecord[T](ctx, b, key)
		if ignoreNotFound(err) != nil {
			return err
		}
		taken := err == nil && mode == Create
		var existing []byte
		if taken {
			existing = contentOf(record)
		}
		if err := change(&record); err != nil {
			return err
		}
		if taken && !mayTakeOver(existing, record) {
			return b.wrap(fmt.Errorf("%s %w", key, ErrExists))
		}
		if err := putRecord(ctx, b, key, record, at); !errors.Is(err, errConflict) {
			return err
		}
	}
	return context.Cause(ctx)
}

// Delete removes a name. It succeeds when the name is already gone. The versions that a
// template or an alias uses stay, and Collect frees the others. Given an owner, it fails with
// ErrTakenOver when the name has another.
func (b *Bucket) Delete(ctx context.Context, kind Kind, name, owner string) error {
	if err := spec.CheckName(name); err != nil {
		return b.wrap(err)
	}
	if exists, err := b.Exists(ctx); err != nil || !exists {
		return err
	}
	if kind == KindSnapshot && b.IsRegistry() {
		// With no conditional writes, a collector that is trimming the record could bring it back.
		leased, release, err := b.Lease(ctx)
		if err != nil {
			return err
		}
		defer release()
		ctx = leased
	}
	key := recordKey{kind, name}
	defer b.lockName(key)()
	if err := b.checkOwner(ctx, key, owner); err != nil {
		return err
	}
	if kind == KindSnapshot {
		if err := b.store.tag(ctx, name, nil); err != nil {
			return b.wrap(err)
		}
	}
	return b.wrap(b.store.deleteRecord(ctx, key))
}
