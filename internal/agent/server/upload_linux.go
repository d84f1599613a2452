package server

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent/wire"
)

func (s *server) write(ctx context.Context, write agent.Write, in io.Reader, _ io.Writer) (none wire.None, err error) {
	boot, err := s.settings()
	if err = cmp.Or(err, s.awaitThaw(ctx)); err != nil {
		return none, err
	}
	owner, err := actAs(cmp.Or(write.Owner, boot.User))
	if err != nil {
		return none, err
	}
	u := upload{owner: owner, buffer: make([]byte, transferBytes)}
	archive := tar.NewReader(in)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, in) // reaches the checksum
			return none, err
		}
		if err != nil {
			return none, err
		}
		target := path.Join("/", header.Name)
		if err := u.entry(target, header, archive); err != nil {
			return none, fmt.Errorf("writing %s: %w", target, withoutPath(err))
		}
	}
}

// withoutPath drops the temporary name that an error mentions.
func withoutPath(err error) error {
	var errno unix.Errno
	if errors.As(err, &errno) {
		return errno
	}
	return err
}

type upload struct {
	owner  account
	buffer []byte
}

func (u upload) entry(target string, header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeDir {
		return u.directory(target)
	}
	if err := u.directory(path.Dir(target)); err != nil {
		return err
	}
	staged := path.Join(path.Dir(target), fmt.Sprintf(".upload-%016x", rand.Uint64()))
	err := u.stage(staged, header, content)
	if err == nil {
		err = unix.Rename(staged, target)
	}
	if err != nil {
		_ = os.Remove(staged)
	}
	return err
}

func (u upload) stage(staged string, header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeSymlink {
		if err := os.Symlink(header.Linkname, staged); err != nil {
			return err
		}
		return os.Lchown(staged, u.owner.uid, u.owner.gid)
	}
	file, err := os.OpenFile(staged, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, u.buffer)
	return errors.Join(err,
		file.Chown(u.owner.uid, u.owner.gid),
		file.Chmod(header.FileInfo().Mode()),
		file.Close())
}

func (u upload) directory(dir string) error {
	info, err := os.Stat(dir)
	switch {
	case err == nil && info.IsDir():
		return nil
	case err == nil:
		return fmt.Errorf("%s is a file, not a directory", dir)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := u.directory(path.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); errors.Is(err, fs.ErrExist) {
		return nil // another upload got there first
	} else if err != nil {
		return err
	}
	return os.Lchown(dir, u.owner.uid, u.owner.gid)
}

func removeFile(_ context.Context, target string) (wire.None, error) {
	return wire.None{}, os.Remove(target)
}
