package server

import (
	"os"
	"regexp"
	"strconv"

	"golang.org/x/sys/unix"
)

// wearMark tags the next child with a value of a limit that is not enforced, but is handed down
// through fork, exec and setsid. That finds daemons that have left their parent and their session.
func wearMark(mark uint64) (undo func()) {
	resource := unix.RLIMIT_LOCKS
	if underGVisor() { // which does not let that one be set
		resource = unix.RLIMIT_RSS
	}
	var before unix.Rlimit
	if unix.Getrlimit(resource, &before) != nil {
		return func() {}
	}
	_ = unix.Setrlimit(resource, &unix.Rlimit{Cur: mark, Max: before.Max}) // ancestry still works without
	return func() { _ = unix.Setrlimit(resource, &before) }
}

var (
	markPattern  = regexp.MustCompile(`Max file locks +(\d+)`)
	ownerPattern = regexp.MustCompile(`Uid:\s+(\d+).*\nGid:\s+(\d+)`)
)

// numbersIn gives zeros for a process that is gone.
func numbersIn(pid int, file string, pattern *regexp.Regexp) []uint64 {
	content, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/" + file)
	numbers := make([]uint64, pattern.NumSubexp())
	for i, digits := range pattern.FindSubmatch(content) {
		if i > 0 {
			numbers[i-1], _ = strconv.ParseUint(string(digits), 10, 64)
		}
	}
	return numbers
}

func markOf(pid int) uint64 {
	if !underGVisor() {
		return numbersIn(pid, "limits", markPattern)[0]
	}
	// It has no such file, and tells a limit only to a thread with the same real IDs.
	var limit unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_RSS, nil, &limit) == unix.EPERM && os.Geteuid() == 0 { //nolint:errorlint // a bare errno
		owner := numbersIn(pid, "status", ownerPattern)
		withIDs(realID, uintptr(owner[0]), uintptr(owner[1]), func() {
			_ = unix.Prlimit(pid, unix.RLIMIT_RSS, nil, &limit) // then it counts as unmarked
		})
	}
	return limit.Cur
}
