package layer

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// A Watch says how to find changes in a tree that has no upper directory to read.
type Watch struct {
	Root string
	// Treatment is asked of each path below Root, which it gets with a leading slash.
	Treatment func(path string) Treatment
	// Adopted, when set, is a directory to record as the caller's own, whoever owns it.
	Adopted string
}

// A Treatment says how a Watch tells that something has changed.
type Treatment int

// The treatments.
const (
	// ByTimes trusts the kernel to move the change time at every write.
	ByTimes Treatment = iota
	// ByContent reads regular files too, for where a mapped write leaves the times alone.
	ByContent
	// Provided is a file that the runtime mounts, and may write again with the same content.
	Provided
	// Ignored leaves a path out, and all below it.
	Ignored
)

// A Baseline is the listing of a tree, in the order of a sorted walk. It is kept in a
// file, since a million names would count against the sandbox's memory.
type Baseline struct {
	Watch
	seed    maphash.Seed
	listing *os.File
	size    int64
}

// A listed is one entry of a Baseline. The children of the root have depth 1.
type listed struct {
	depth       uint64
	name        string
	fingerprint uint64
}

// clockTick is longer than the coarsest clock that stamps files: a write in the same tick
// as the last one before the listing would leave the times as they were.
const clockTick = 12 * time.Millisecond

// Begin lists the tree into an empty file, which the Baseline keeps.
func (w Watch) Begin(listing *os.File) (*Baseline, error) {
	b := &Baseline{Watch: w, seed: maphash.MakeSeed(), listing: listing}
	out := bufio.NewWriter(listing)
	err := b.list(out, "/", 1, make([]byte, copyBufferBytes))
	if err = errors.Join(err, out.Flush()); err != nil {
		return nil, err
	}
	time.Sleep(clockTick)
	b.size, err = listing.Seek(0, io.SeekCurrent)
	return b, err
}

func (b *Baseline) list(out *bufio.Writer, dir string, depth uint64, buffer []byte) error {
	names, err := sortedNames(filepath.Join(b.Root, dir))
	if errors.Is(err, fs.ErrPermission) {
		return nil // Changes decides whether that matters
	} else if err != nil {
		return err
	}
	for _, name := range names {
		seen, err := b.examine(dir+name, buffer)
		if err != nil {
			return err
		}
		if seen.treatment == Ignored {
			continue
		}
		record := binary.AppendUvarint(binary.AppendUvarint(out.AvailableBuffer(), depth), seen.fingerprint)
		_, _ = out.Write(append(append(record, name...), 0)) // Flush reports any failure
		if seen.isDir {
			if err := b.list(out, dir+name+"/", depth+1, buffer); err != nil {
				return err
			}
		}
	}
	return nil
}

func readListed(in *bufio.Reader) (entry listed, err error) {
	if entry.depth, err = binary.ReadUvarint(in); err != nil {
		return listed{}, err
	}
	if entry.fingerprint, err = binary.ReadUvarint(in); err == nil {
		entry.name, err = in.ReadString(0)
	}
	if err != nil {
		return listed{}, errors.New("the listing of the files is cut short")
	}
	entry.name = entry.name[:len(entry.name)-1]
	return entry, nil
}

// A sighting is what a path is now.
type sighting struct {
	treatment   Treatment
	isDir       bool
	fingerprint uint64
}

func (b *Baseline) examine(path string, buffer []byte) (sighting, error) {
	seen := sighting{treatment: b.Treatment(path)}
	if seen.treatment == Ignored {
		return seen, nil
	}
	var stat unix.Stat_t
	if err := unix.Lstat(filepath.Join(b.Root, path), &stat); errors.Is(err, fs.ErrPermission) {
		return sighting{treatment: Ignored}, nil // with no right to search there, nothing can be written there
	} else if err != nil {
		return seen, fmt.Errorf("%q: %w", path, err)
	}
	kind := stat.Mode & unix.S_IFMT
	seen.isDir = kind == unix.S_IFDIR

	var hash maphash.Hash
	hash.SetSeed(b.seed)
	if seen.treatment != Provided {
		maphash.WriteComparable(&hash, [...]int64{int64(stat.Mode), int64(stat.Uid), int64(stat.Gid), stat.Mtim.Nano(), stat.Ctim.Nano()})
	}
	if seen.treatment != Provided && !seen.isDir {
		maphash.WriteComparable(&hash, [...]uint64{uint64(stat.Size), stat.Rdev})
	}
	switch {
	case seen.isDir: // its inode changes when the kernel's cache drops it
	case seen.treatment == ByTimes:
		// Renaming a directory can put one file in the place of another with equal times.
		maphash.WriteComparable(&hash, stat.Ino)
	case kind == unix.S_IFLNK:
		target, _ := os.Readlink(filepath.Join(b.Root, path)) // packing it reports a failure
		hash.WriteString(target)
	case kind == unix.S_IFREG && stat.Size > 0:
		if err := hashContent(&hash, filepath.Join(b.Root, path), buffer); err != nil && !errors.Is(err, fs.ErrPermission) {
			return seen, err
		}
	}
	seen.fingerprint = hash.Sum64()
	return seen, nil
}

func hashContent(hash io.Writer, path string, buffer []byte) error {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.CopyBuffer(hash, struct{ io.Reader }{file}, buffer)
	return err
}
