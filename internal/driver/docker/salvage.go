package docker

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/image"
)

// salvage is Changes for a container whose agent is gone, as after a restart of Docker.
// It has the daemon read the files, or says that it cannot: it never gives part of them.
func (s *sandbox) salvage(ctx context.Context, found *remains, role string, w io.Writer) error {
	if _, exists := found.containers[role]; !exists || !s.Durable {
		return errors.New("the sandbox was killed or Docker was restarted, and its files are lost: " +
			"they survive that only when snapshot_on_termination is set from the start, and the container is not removed")
	}
	inspected, err := s.driver.api.ContainerInspect(ctx, s.nameOf(role), client.ContainerInspectOptions{})
	switch {
	case err != nil:
		return err
	case inspected.Container.HostConfig.ReadonlyRootfs:
		return s.copyWorkingDir(ctx, role, workingVolume(inspected.Container.HostConfig.Mounts), w)
	case s.OwnKernel:
		return fmt.Errorf("the sandbox was killed or Docker was restarted, and the runtime %q may have kept writes to itself; "+
			"`docker cp %s:PATH .` copies out what Docker has", inspected.Container.HostConfig.Runtime, s.nameOf(role))
	}
	return s.commit(ctx, role, inspected.Container.Image, w)
}

// copyWorkingDir writes the one volume that a read-only root leaves writable. The directories
// above it go too: Docker puts a plain one of root's in the place of each that a layer leaves out.
func (s *sandbox) copyWorkingDir(ctx context.Context, role string, volume *mount.Mount, w io.Writer) error {
	out := tar.NewWriter(w)
	if volume == nil {
		return out.Close()
	}
	current := "/"
	for name := range strings.SplitSeq(volume.Target[1:], "/") {
		current = path.Join(current, name)
		copied, err := s.driver.api.CopyFromContainer(ctx, s.nameOf(role), client.CopyFromContainerOptions{SourcePath: current})
		if err == nil {
			err = errors.Join(addDir(out, tar.NewReader(copied.Content), current, current == volume.Target), copied.Content.Close())
		}
		if err != nil {
			return fmt.Errorf("copying %s out of the stopped container: %w", current, err)
		}
	}
	return out.Close()
}

// addDir turns an archive of dir, whose names start with its last part, into layer entries.
// With whole its contents replace the image's, and without only dir itself is written.
func addDir(out *tar.Writer, in *tar.Reader, dir string, whole bool) error {
	fromRoot := func(name string) string { return path.Join(path.Dir(dir), name)[1:] }
	for first := true; ; first = false {
		header, err := in.Next()
		if errors.Is(err, io.EOF) && !first {
			return nil
		} else if err != nil {
			return err
		}
		header.Name, header.Format = fromRoot(header.Name), tar.FormatPAX
		if strings.HasPrefix(path.Base(header.Name), ".wh.") {
			return fmt.Errorf("an image cannot hold %q, whose name marks a deletion", "/"+header.Name)
		}
		if header.Typeflag == tar.TypeLink {
			header.Linkname = fromRoot(header.Linkname)
		}
		if err := out.WriteHeader(header); err != nil || !whole {
			return err
		}
		if _, err = io.Copy(out, in); err == nil && first {
			err = addFile(out, header.Name+"/.wh..wh..opq", 0, nil)
		}
		if err != nil {
			return err
		}
	}
}

// commit has Docker make the layer, and picks it out of the saved image by its digest.
func (s *sandbox) commit(ctx context.Context, role, baseID string, w io.Writer) error {
	api := s.driver.api
	committed, err := api.ContainerCommit(ctx, s.nameOf(role), client.ContainerCommitOptions{Reference: repository + ":" + s.name})
	if err != nil {
		return err
	}
	defer api.ImageRemove(context.WithoutCancel(ctx), committed.ID, client.ImageRemoveOptions{}) //nolint:errcheck // ClearCache would
	inspected, err := api.ImageInspect(ctx, committed.ID)
	if err != nil {
		return err
	}
	base, err := api.ImageInspect(ctx, baseID)
	if err != nil {
		return err
	}
	layers := inspected.RootFS.Layers
	if len(layers) <= len(base.RootFS.Layers) {
		return tar.NewWriter(w).Close() // Docker adds no layer for no change
	}
	saved, err := api.ImageSave(ctx, []string{committed.ID})
	if err != nil {
		return err
	}
	defer saved.Close()
	for archive, done := tar.NewReader(saved), false; !done && err == nil; {
		if _, err = archive.Next(); err == nil {
			done, err = s.driver.images.copyIfLayer(archive, layers[len(layers)-1], w)
		}
	}
	if err != nil {
		return fmt.Errorf("reading the stopped container's files: %w", err)
	}
	return nil
}

// copyIfLayer copies a member of a saved image to w if it is that layer, compressed or not.
func (s *imageStore) copyIfLayer(member io.Reader, diffID string, w io.Writer) (found bool, err error) {
	err = s.withSpool(func(spool *os.File) error {
		plain, err := image.Decompress(member)
		if err != nil {
			return err
		}
		defer plain.Close()
		digester := bucket.NewDigester()
		size, err := io.Copy(io.MultiWriter(spool, digester), plain)
		if found = err == nil && digester.Blob().Digest.String() == diffID; found {
			_, err = io.Copy(w, io.NewSectionReader(spool, 0, size))
		}
		return err
	})
	return found, err
}
