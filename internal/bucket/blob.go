package bucket

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/scratch"
)

// OpenBlob returns verified content.
func (b *Bucket) OpenBlob(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	if err := b.checkFormat(ctx); err != nil {
		return nil, err
	}
	content, err := b.store.openBlob(ctx, digest)
	if err != nil {
		return nil, b.wrap(fmt.Errorf("blob %s: %w", digest, err))
	}
	return Verified(content, digest, "bucket "+b.URL), nil
}

// WriteBlob stores what write produces. If write fails, nothing is stored.
func (b *Bucket) WriteBlob(ctx context.Context, write func(io.Writer) error) (Blob, error) {
	if err := b.ensure(ctx); err != nil {
		return Blob{}, err
	}
	digester := NewDigester()
	err := withStagedFile(b.store.stagingDir(), func(staged *os.File) error {
		buffered := bufio.NewWriterSize(io.MultiWriter(staged, digester), 256<<10)
		if err := write(buffered); err != nil {
			return err
		}
		if err := buffered.Flush(); err != nil {
			return b.wrap(err)
		}
		if has, err := b.canSkipUpload(ctx, digester.Blob()); has || err != nil {
			return err
		}
		return b.wrap(b.store.putBlob(ctx, digester.Blob(), staged))
	})
	return digester.Blob(), err
}

// canSkipUpload reads a small blob back, which costs no more than asking about it, so that
// writing a corrupt document again repairs it.
func (b *Bucket) canSkipUpload(ctx context.Context, blob Blob) (bool, error) {
	const smallBytes = 64 << 10
	switch {
	case b.scheme == schemeFile: // the staged file is as good as stored
		return false, nil
	case blob.Size > smallBytes || b.IsRegistry(): // a registry never replaces a blob
		return b.HasBlobs(ctx, blob)
	}
	_, err := b.readBlob(ctx, blob.Digest)
	if errors.Is(err, ErrNotFound) || errors.Is(err, ErrCorrupt) {
		return false, nil
	}
	return err == nil, err
}

// CopyBlob stores verified content from elsewhere, unless the bucket has it.
func (b *Bucket) CopyBlob(ctx context.Context, blob Blob, open func() (io.ReadCloser, error)) error {
	if has, err := b.HasBlobs(ctx, blob); has || err != nil {
		return err
	}
	_, err := b.WriteBlob(ctx, func(w io.Writer) error {
		content, err := open()
		if err != nil {
			return err
		}
		defer content.Close()
		_, err = io.Copy(w, content)
		return err
	})
	return err
}

// PutBytes stores a small blob.
func (b *Bucket) PutBytes(ctx context.Context, data []byte) (Blob, error) {
	return b.WriteBlob(ctx, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

func newStagingDir(parent string) (*scratch.Dir, error) {
	// It is empty between writes, so copies of a bucket tend to lose it.
	if err := os.Mkdir(parent, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return scratch.New(parent)
}

func withStagedFile(parent string, use func(*os.File) error) error {
	dir, err := newStagingDir(parent)
	if err != nil {
		return err
	}
	defer dir.Remove() //nolint:errcheck // a later writer sweeps up what is left
	staged, err := os.Create(filepath.Join(dir.Path, "blob"))
	if err != nil {
		return err
	}
	defer staged.Close()
	return use(staged)
}

func putDocument[T any](ctx context.Context, b *Bucket, document T) (Blob, error) {
	data, err := json.Marshal(document)
	if err != nil {
		return Blob{}, err
	}
	return b.PutBytes(ctx, data)
}

// A result with two full streams of 16 MiB, in base64, is the largest document.
const maxDocumentBytes = 64 << 20

func (b *Bucket) readBlob(ctx context.Context, digest v1.Hash) ([]byte, error) {
	content, err := b.OpenBlob(ctx, digest)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return ReadAtMost(content, maxDocumentBytes)
}

func getDocument[T any](ctx context.Context, b *Bucket, blob Blob) (document T, err error) {
	data, err := b.readBlob(ctx, blob.Digest)
	if err != nil {
		return document, err
	}
	return document, b.wrap(json.Unmarshal(data, &document))
}

// ReadAtMost reads to the end, and refuses more than limit bytes.
func ReadAtMost(r io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err == nil && int64(len(data)) > limit {
		return nil, fmt.Errorf("the document is over the limit of %d MiB", limit>>20)
	}
	return data, err
}
