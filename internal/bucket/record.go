package bucket

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

// An Entry is what every named record has.
type Entry struct {
	Name        string      `json:"name"`
	Description string      `json:"description,omitempty"`
	Labels      spec.Labels `json:"labels,omitempty"`
}

// A WriteMode says whether a write may replace a record of the same name.
type WriteMode bool

// The write modes.
const (
	// Create fails with ErrExists when the name is taken.
	Create  WriteMode = true
	Replace WriteMode = false
)

func (k recordKey) String() string {
	if k.kind == KindPolicy {
		return fmt.Sprintf("network policy %q", k.name)
	}
	return fmt.Sprintf("%s %q", strings.TrimSuffix(string(k.kind), "s"), k.name)
}

func getRecord[T any](ctx context.Context, b *Bucket, key recordKey) (record T, at revision, err error) {
	if err := b.checkFormat(ctx); err != nil {
		return record, absent, err
	}
	data, at, err := b.store.readRecord(ctx, key)
	if err != nil {
		return record, absent, b.wrap(fmt.Errorf("%s: %w", key, err))
	}
	if err := json.Unmarshal(data, &record); err != nil {
		return record, absent, b.wrap(fmt.Errorf("%s: %w: %w", key, errUnreadable, err))
	}
	return record, at, nil
}

var errUnreadable = errors.New("the record is damaged, or was written by a newer release")

func putRecord[T any](ctx context.Context, b *Bucket, key recordKey, record T, expected revision) error {
	data, err := json.MarshalIndent(record, "", "  ")
	if err == nil {
		err = b.store.writeRecord(ctx, key, append(data, '\n'), expected)
	}
	return b.wrap(err)
}

// updateRecord applies change to the record, or to a zero one, until no other writer comes between.
func updateRecord[T any](ctx context.Context, b *Bucket, key recordKey, mode WriteMode, change func(*T) error) error {
	if err := b.Prepare(ctx); err != nil {
		return err
	}
	for ctx.Err() == nil {
		record, at, err := getRecord[T](ctx, b, key)
		switch {
		case err == nil && mode == Create:
			return b.wrap(fmt.Errorf("%s %w", key, ErrExists))
		case err != nil && !errors.Is(err, ErrNotFound):
			return err
		}
		if err := change(&record); err != nil {
			return err
		}
		if err := putRecord(ctx, b, key, record, at); !errors.Is(err, errConflict) {
			return err
		}
	}
	return context.Cause(ctx)
}

// Delete removes a name. It succeeds when the name is already gone.
func (b *Bucket) Delete(ctx context.Context, kind Kind, name string) error {
	if err := b.checkFormat(ctx); err != nil {
		return err
	}
	if kind == KindSnapshot {
		if err := b.store.tag(ctx, name, nil); err != nil {
			return b.wrap(err)
		}
	}
	return b.wrap(b.store.deleteRecord(ctx, recordKey{kind, name}))
}
