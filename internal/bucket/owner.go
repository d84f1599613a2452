package bucket

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
)

// A process can die between publishing a name and saving the state that says so. The next
// attempt therefore takes over a record that is what it would write. So that this cannot
// make one resource delete the name of the resource that replaces it, a record has an owner.

// ErrTakenOver means that a name was left, since it has another owner now.
var ErrTakenOver = errors.New("has been taken over by another resource")

// Owner reads who last wrote a name. It is empty when that writer gave none.
func (b *Bucket) Owner(ctx context.Context, kind Kind, name string) (string, error) {
	entry, _, err := getRecord[Entry](ctx, b, recordKey{kind, name})
	return entry.Owner, err
}

func (b *Bucket) checkOwner(ctx context.Context, key recordKey, owner string) error {
	if owner == "" {
		return nil
	}
	current, err := b.Owner(ctx, key.kind, key.name)
	switch {
	case errors.Is(err, ErrNotFound), errors.Is(err, errUnreadable):
		return nil
	case err == nil && current != "" && current != owner:
		return b.wrap(fmt.Errorf("%s %w", key, ErrTakenOver))
	}
	return err
}

// An ownedRecord is one that users name.
type ownedRecord interface {
	owner() string
	// content leaves out the owner and the history.
	content() ([]byte, error)
}

func (e Entry) owner() string { return e.Owner }

func (s Snapshot) content() ([]byte, error) {
	current := Version{Digest: s.Current().Digest}
	if !s.Alias { // an alias's details are its source's, which may have been renewed since
		current.Details = s.Current().Details
	}
	s.Owner, s.Versions = "", []Version{current}
	return json.Marshal(s)
}

func (t templateRecord) content() ([]byte, error) {
	t.Owner = ""
	return json.Marshal(t.Template)
}

func (p Policy) content() ([]byte, error) {
	p.Owner = ""
	return json.Marshal(p)
}

// contentOf is nil for what cannot be taken over.
func contentOf[T any](record T) []byte {
	if owned, ok := any(record).(ownedRecord); ok {
		if content, err := owned.content(); err == nil {
			return content
		}
	}
	return nil
}

func mayTakeOver[T any](existing []byte, next T) bool {
	owned, ok := any(next).(ownedRecord)
	return ok && owned.owner() != "" && existing != nil && bytes.Equal(existing, contentOf(next))
}

// lockName keeps a takeover from coming between a deletion's look at the owner and the deletion,
// which not every store can make conditional. Renaming a resource has one process do both at once.
func (b *Bucket) lockName(key recordKey) (unlock func()) {
	stored, _ := b.nameLocks.LoadOrStore(key, new(sync.Mutex))
	lock := stored.(*sync.Mutex) // nothing else is stored
	lock.Lock()
	return lock.Unlock
}
