//go:build linux

package e2e_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
	. "github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv"
)

// A phase is told from what the bucket holds.
type phase string

const (
	// baking lasts until the check's result is stored.
	baking phase = "bake"
	// publishing is the rest of the apply, less collecting.
	publishing phase = "publish"
	// collecting is while there is a collector's marker.
	collecting phase = "collection"
)

var phases = []phase{baking, publishing, collecting}

// A timeline has, for each phase, the pause after each change of a file. Changes are a clock
// that the machine's load does not bend.
type timeline map[phase][]time.Duration

// A moment is some time after a number of changes in a phase.
type moment struct {
	phase   phase
	changes int
	delay   time.Duration
}

func (m moment) String() string {
	return fmt.Sprintf("%s after change %d of %s", m.delay.Round(time.Microsecond), m.changes, m.phase)
}

// pick spreads half of the moments over the changes, and half over the time, most of which passes in a few long pauses.
func (t timeline) pick(random *rand.Rand, in phase) moment {
	pauses := t[in]
	byChange, where, within := random.IntN(2) == 0, random.Float64(), random.Float64()
	index := int(where * float64(len(pauses)))
	if !byChange {
		var left time.Duration
		for _, pause := range pauses {
			left += time.Duration(where * float64(pause))
		}
		for index = 0; index < len(pauses)-1 && left > pauses[index]; index++ {
			left -= pauses[index]
		}
	}
	return moment{in, index + 1, time.Duration(within * float64(pauses[index]))}
}

// recordProviderID has Terraform start the provider by a script that notes its process ID, and
// lowers its priority so that it does not run on while the test waits for a core.
func (f *faultRun) recordProviderID() {
	const program = "terraform-provider-sandbox"
	f.write("plugin/"+program, "#!/bin/sh\necho $$ >provider.pid\nexec nice \"$REAL_PROVIDER\" \"$@\"\n")
	Must(f, os.Chmod(f.path("plugin/"+program), 0o755))
	f.write("terraformrc", strings.ReplaceAll(f.read("terraformrc"), pluginDir(f), f.path("plugin")))
	f.env = append(f.env, "REAL_PROVIDER="+filepath.Join(pluginDir(f), program), "TMPDIR="+OpenDir(f))
}

// A watchedApply is what was seen of one apply.
type watchedApply struct {
	printed   string
	timeline  timeline
	sandboxes []string
	// killed is false when the apply ended before the moment. phase is where it ended.
	killed bool
	phase  phase
}

// watchApply applies, and kills the provider at the moment, if there is one. An apply that is not killed must succeed.
func (f *faultRun) watchApply(aim *moment) watchedApply {
	f.Helper()
	w := f.newWatcher()
	defer w.events.Close()
	var printed strings.Builder
	apply := f.command("apply", "-auto-approve")
	apply.Stdout, apply.Stderr = &printed, &printed
	Must(f, apply.Start())
	ended := make(chan error, 1)
	go func() {
		ended <- apply.Wait()
		_ = w.events.SetReadDeadline(time.Now())
	}()

	seen := watchedApply{timeline: timeline{}}
	var provider *os.Process
	var last phase
	var lastAt time.Time
	for changes, ok := w.next(); ok; changes, ok = w.next() {
		if changes == 0 {
			continue
		}
		if provider == nil { // the one that made the plan has gone by now
			pid, err := strconv.Atoi(strings.TrimSpace(f.read("provider.pid")))
			Must(f, err)
			provider, err = os.FindProcess(pid)
			Must(f, err)
		} else {
			seen.timeline[last][len(seen.timeline[last])-1] = time.Since(lastAt)
		}
		last, lastAt = w.phase(), time.Now()
		seen.timeline[last] = append(seen.timeline[last], make([]time.Duration, changes)...)
		if aim != nil && len(seen.timeline[aim.phase]) >= aim.changes {
			time.Sleep(aim.delay)
			seen.killed, aim = provider.Kill() == nil, nil
		}
	}
	err := <-ended
	if seen.killed = seen.killed && err != nil; err != nil && !seen.killed {
		f.Fatalf("%v:\n%s", err, printed.String())
	}
	seen.printed, seen.sandboxes, seen.phase = printed.String(), w.sandboxes, w.phase()
	return seen
}

// A watcher follows a fault run's bucket and sandboxes.
type watcher struct {
	*faultRun
	fd     int
	events *os.File
	// awaited are the directories that do not exist yet.
	awaited        []string
	sandboxesWatch int
	sandboxes      []string
	examined       map[string]bool
	begun, checked bool
}

func (f *faultRun) newWatcher() *watcher {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	Must(f, err)
	w := &watcher{faultRun: f, fd: fd, events: os.NewFile(uintptr(fd), "inotify"), examined: map[string]bool{}}
	sandboxes := filepath.Join(f.dataDir, "sandboxes")
	Must(f, os.MkdirAll(sandboxes, 0o700))
	w.sandboxesWatch, err = w.watch(sandboxes)
	Must(f, err)
	for _, dir := range []string{"..", ".", "records", "records/.staging", "records/leases", "records/collectors", "records/steps", "blobs/sha256"} {
		w.awaited = append(w.awaited, filepath.Join(f.place.dir, dir))
	}
	w.watchNewDirs()
	w.phase() // so that the blobs from before are not read during the apply
	return w
}

func (w *watcher) watch(dir string) (int, error) {
	return unix.InotifyAddWatch(w.fd, dir, unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVED_TO)
}

func (w *watcher) watchNewDirs() {
	w.awaited = slices.DeleteFunc(w.awaited, func(dir string) bool {
		_, err := w.watch(dir)
		return err == nil
	})
}

// next waits for changes. It counts none until the first in the bucket, since those are the plan's.
func (w *watcher) next() (changes int, ok bool) {
	var buffer [16 << 10]byte
	size, err := w.events.Read(buffer[:])
	for rest := buffer[:size]; len(rest) > 0; {
		event := (*unix.InotifyEvent)(unsafe.Pointer(&rest[0]))
		name := unix.ByteSliceToString(rest[unix.SizeofInotifyEvent:][:event.Len])
		rest = rest[unix.SizeofInotifyEvent+event.Len:]
		if int(event.Wd) != w.sandboxesWatch {
			w.begun = true
		} else if event.Mask == unix.IN_CREATE|unix.IN_ISDIR {
			w.sandboxes = append(w.sandboxes, name)
		}
		if w.begun {
			changes++
		}
	}
	w.watchNewDirs()
	return changes, err == nil
}

func (w *watcher) phase() phase {
	if markers, _ := os.ReadDir(filepath.Join(w.place.dir, "records/collectors")); len(markers) > 0 {
		return collecting
	}
	if w.checked = w.checked || w.hasCheckResult(); w.checked {
		return publishing
	}
	return baking
}

func (w *watcher) hasCheckResult() bool {
	dir := filepath.Join(w.place.dir, "blobs/sha256")
	blobs, _ := os.ReadDir(dir) // none yet is none
	for _, blob := range blobs {
		if w.examined[blob.Name()] {
			continue
		}
		w.examined[blob.Name()] = true
		var result spec.Result
		content, _ := os.ReadFile(filepath.Join(dir, blob.Name())) // it may have been collected
		if json.Unmarshal(content, &result) == nil && result.Stdout.Text() == "checked "+w.release+"\n" {
			return true
		}
	}
	return false
}
