package bucket

import (
	"context"
	"errors"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// Errors that a store must tell apart from a failure to reach it.
var (
	// ErrNotFound means that the store answered, and does not have the thing.
	ErrNotFound = errors.New("not found")
	// ErrExists means that a name to be created is taken.
	ErrExists = errors.New("already exists")
	// errConflict means that a record changed since it was read.
	errConflict = errors.New("the record was changed by someone else")
)

// A Kind is a family of records with a namespace of its own.
type Kind string

// The kinds of record.
const (
	KindSnapshot Kind = "snapshots"
	KindTemplate Kind = "templates"
	KindPolicy   Kind = "policies"
	kindStep     Kind = "steps"
	kindMeta     Kind = "meta"
)

// namedKinds are the records that users create and destroy.
var namedKinds = []Kind{KindSnapshot, KindTemplate, KindPolicy}

type recordKey struct {
	kind Kind
	name string
}

var formatKey = recordKey{kindMeta, "format"}

// A revision identifies what a record held when it was read.
type revision string

const (
	absent      revision = ""
	anyRevision revision = "*"
)

// A store holds blobs and records. A write is whole and durable, or has not happened.
type store interface {
	// create makes the place itself, if it is missing.
	create(ctx context.Context) error

	openBlob(ctx context.Context, digest v1.Hash) (io.ReadCloser, error)
	blobSize(ctx context.Context, digest v1.Hash) (int64, error)
	// stagingDir is where a blob is written while its digest is still unknown.
	stagingDir() string
	// putBlob stores a file of the staging directory. It may move or close it.
	putBlob(ctx context.Context, digest v1.Hash, staged *os.File) error

	readRecord(ctx context.Context, key recordKey) ([]byte, revision, error)
	// writeRecord fails with errConflict unless the record is at the expected revision.
	writeRecord(ctx context.Context, key recordKey, data []byte, expected revision) error
	// deleteRecord succeeds when the record is already gone.
	deleteRecord(ctx context.Context, key recordKey) error
	listRecords(ctx context.Context, kind Kind) ([]string, error)

	// tag shows an image to other tools under name. A nil manifest removes the tag.
	tag(ctx context.Context, name string, manifest *v1.Descriptor) error
	// erase removes all that this provider put in the store, and nothing else.
	erase(ctx context.Context) error
}
