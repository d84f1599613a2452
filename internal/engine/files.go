package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"sync"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/runner"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/source"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

// A FilePlace names a file in an instance. An empty Container means the main one.
type FilePlace struct{ Instance, Container, Path string }

func (p FilePlace) canonical() FilePlace {
	return FilePlace{Instance: p.Instance, Container: cmp.Or(p.Container, spec.MainContainer), Path: path.Clean(p.Path)}
}

// writtenFiles is what this run has written. Terraform may destroy an old resource after
// a new one has taken over its path, as under create_before_destroy.
type writtenFiles struct {
	mu     sync.Mutex
	places map[FilePlace]bool
}

func (e *Engine) inContainer(ctx context.Context, at FilePlace, use func(*runner.Box, driver.Container) error) error {
	return e.InSandbox(ctx, at.Instance, spec.Template{}, func(box *runner.Box) error {
		container, err := box.In(at.Container)
		if err != nil {
			return err
		}
		return use(box, container)
	})
}

// WriteFile writes a file whose content must have that SHA-256.
func (e *Engine) WriteFile(ctx context.Context, at FilePlace, content source.Single, mode fs.FileMode, sum string) error {
	e.written.mu.Lock()
	e.written.places[at.canonical()] = true
	e.written.mu.Unlock()
	return e.inContainer(ctx, at, func(box *runner.Box, _ driver.Container) error {
		return box.UploadTar(ctx, runner.Destination{Container: at.Container}, func(w io.Writer) error { return content.WriteTar(w, at.Path, mode, sum) })
	})
}

// StatFile describes a file, with its hash.
func (e *Engine) StatFile(ctx context.Context, at FilePlace) (found agent.FileInfo, err error) {
	err = e.inContainer(ctx, at, func(_ *runner.Box, container driver.Container) (err error) {
		found, err = container.Stat(ctx, at.Path)
		return err
	})
	return found, err
}

// RemoveFile removes a file, unless something else has become of its path.
func (e *Engine) RemoveFile(ctx context.Context, at FilePlace) error {
	return e.inContainer(ctx, at, func(box *runner.Box, container driver.Container) error {
		e.written.mu.Lock()
		defer e.written.mu.Unlock()
		// Terraform destroys files before their instance, so they would be missing from its snapshot.
		if box.Termination != nil || e.written.places[at.canonical()] {
			return nil
		}
		if found, err := container.Describe(ctx, at.Path); err != nil || found.Mode.IsDir() {
			return err
		}
		return container.Remove(ctx, at.Path)
	})
}

// ErrTooLarge means that a file is over the size that the caller would take.
var ErrTooLarge = errors.New("is over the limit")

// ReadFile returns a whole file, or an error: never a part of one.
func ReadFile(ctx context.Context, box *runner.Box, containerName, path string, limit int64) ([]byte, error) {
	container, err := box.In(containerName)
	if err != nil {
		return nil, err
	}
	content := &boundedBuffer{limit: limit, path: path}
	err = container.Read(ctx, path, content)
	return content.buffer.Bytes(), box.Explain(ctx, err)
}

type boundedBuffer struct {
	buffer bytes.Buffer
	limit  int64
	path   string
}

func (b *boundedBuffer) Write(data []byte) (int, error) {
	if int64(b.buffer.Len()+len(data)) > b.limit {
		return 0, fmt.Errorf("%q %w of %d bytes", b.path, ErrTooLarge, b.limit)
	}
	return b.buffer.Write(data)
}
