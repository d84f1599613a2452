package host

import (
	"fmt"
	"math"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A tally adds up disk blocks, counting each file once.
type tally struct {
	bytes int64
	seen  map[uint64]bool
}

// storageUsed measures what a container has written. An ordinary user has no quotas,
// so the limit is enforced as a kubelet enforces it: by measuring again and again.
func (c *running) storageUsed() int64 {
	t := &tally{seen: map[uint64]bool{}}
	t.addTree(unix.AT_FDCWD, filepath.Join(c.dir, UpperDir), 0)
	t.addTree(unix.AT_FDCWD, filepath.Join(c.dir, TmpDir), 0)
	t.addUnlinked(c.agent.Pid)
	return t.bytes
}

func (t *tally) add(stat *unix.Stat_t) {
	if stat.Nlink == 1 || !t.seen[stat.Ino] {
		t.bytes += stat.Blocks * 512
	}
	if stat.Nlink != 1 {
		t.seen[stat.Ino] = true
	}
}

// addTree goes by descriptors, since a path too long to name could hide any amount.
func (t *tally) addTree(parent int, name string, depth int) {
	const maxDepth = 900
	if depth > maxDepth {
		t.bytes = math.MaxInt64 / 2
		return
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return // removed since it was listed
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	for _, name := range names {
		var stat unix.Stat_t
		if unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
			continue
		}
		t.add(&stat)
		if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			t.addTree(fd, name, depth+1)
		}
	}
}

// addUnlinked counts deleted files that the container still holds open.
func (t *tally) addUnlinked(agent int) {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/root/proc/[0-9]*/fd/*", agent)) // the pattern is valid
	for _, descriptor := range descriptors {
		var stat unix.Stat_t
		var filesystem unix.Statfs_t
		if unix.Stat(descriptor, &stat) == nil && stat.Nlink == 0 &&
			unix.Statfs(descriptor, &filesystem) == nil && filesystem.Type != unix.TMPFS_MAGIC {
			t.add(&stat)
		}
	}
}
