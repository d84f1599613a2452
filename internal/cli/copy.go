package cli

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/engine"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/runner"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/scratch"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/source"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/stream"
)

// splitPlace reads ID:PATH. The ID is empty for a local path.
func splitPlace(place string) (id, inside string) {
	if id, inside, ok := strings.Cut(place, ":"); ok && engine.CheckID(id) == nil {
		return id, inside
	}
	return "", place
}

func (a *app) cp() *cobra.Command {
	command := &cobra.Command{Use: "cp (LOCAL ID:PATH | ID:PATH LOCAL)", Short: "Copy a file or a directory into or out of an instance", Args: between(2, 2)}
	command.Long = command.Short + `. A directory's contents land in the destination. A file lands in a destination that is a directory. LOCAL may be "-" for standard output.`
	name := command.Flags().StringP("container", "c", "", "the sidecar to use")
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		fromID, from := splitPlace(args[0])
		toID, to := splitPlace(args[1])
		if (fromID == "") == (toID == "") {
			return errors.New("exactly one of the two must be in a sandbox, written ID:PATH")
		}
		if from == "" || to == "" {
			return errors.New("a path is empty")
		}
		box, err := a.WithFiles(ctx, fromID+toID)
		if err != nil {
			return err
		}
		container, err := box.In(*name)
		if err != nil {
			return err
		}
		meter := startProgress()
		defer meter.stop()
		if fromID != "" {
			return box.Explain(ctx, download(ctx, container, from, to, meter))
		}
		if info, err := container.Describe(ctx, to); err == nil && info.Mode.IsDir() {
			to += "/"
		}
		if err := spec.CheckWritablePath(to); err != nil {
			return err
		}
		return box.UploadTar(ctx, runner.Destination{Container: *name}, func(w io.Writer) error {
			return source.Files{Local: map[string]string{to: from}}.WriteTar(ctx, io.MultiWriter(w, meter), nil)
		})
	}
	return command
}

func download(ctx context.Context, container driver.Container, from, to string, meter io.Writer) error {
	if err := spec.CheckPath(from); err != nil {
		return err
	}
	info, err := container.Describe(ctx, from)
	switch {
	case err != nil:
		return err
	case to == "-":
		return container.Read(ctx, from, io.MultiWriter(os.Stdout, meter))
	case info.Mode.IsDir():
		return downloadDirectory(ctx, container, from, to, meter)
	}
	if existing, err := os.Stat(to); (err == nil && existing.IsDir()) || os.IsPathSeparator(to[len(to)-1]) {
		to = filepath.Join(to, path.Base(from))
	}
	root, err := openRoot(filepath.Dir(to))
	if err != nil {
		return err
	}
	defer root.Close()
	return receiveFile(root, filepath.Base(to), info.Mode, func(w io.Writer) error { return container.Read(ctx, from, io.MultiWriter(w, meter)) })
}

// openRoot confines what follows to dir, whatever names and links the sandbox sends.
func openRoot(dir string) (*os.Root, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	return os.OpenRoot(dir)
}

// receiveFile makes a file appear whole or not at all, and never setuid.
func receiveFile(root *os.Root, name string, mode fs.FileMode, fill func(io.Writer) error) error {
	staged := filepath.Join(filepath.Dir(name), ".sandboxctl-"+scratch.RandomID())
	file, err := root.OpenFile(staged, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode.Perm()|0o600)
	if err != nil {
		return err
	}
	if err = errors.Join(fill(file), file.Close()); err == nil {
		err = root.Rename(staged, name)
	}
	if err != nil {
		_ = root.Remove(staged)
	}
	return err
}

func downloadDirectory(ctx context.Context, container driver.Container, from, to string, meter io.Writer) error {
	root, err := openRoot(to)
	if err != nil {
		return err
	}
	defer root.Close()
	ctx, cancel := context.WithCancel(ctx)
	return stream.Pipe(func(w io.Writer) error { return container.Archive(ctx, from, io.MultiWriter(w, meter)) }, func(r io.Reader) error {
		defer cancel() // the sandbox may be silent, so a closed pipe would not end the call
		return receiveEntries(root, r)
	})
}

func receiveEntries(root *os.Root, r io.Reader) error {
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, r) // reaches the sandbox's verdict
			return err
		}
		if err != nil {
			return err
		}
		if err := receiveEntry(root, header, archive); err != nil {
			return fmt.Errorf("%q: %w", header.Name, err)
		}
	}
}

func receiveEntry(root *os.Root, header *tar.Header, content io.Reader) error {
	name := filepath.FromSlash(header.Name)
	switch header.Typeflag {
	case tar.TypeDir:
		return root.MkdirAll(name, 0o777)
	case tar.TypeSymlink:
		_ = root.Remove(name) // if something stays in the way, Symlink says so
		return root.Symlink(header.Linkname, name)
	}
	return receiveFile(root, name, header.FileInfo().Mode(), func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
}
