package server

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent/wire"
)

// A task is one live process as /proc shows it.
type task struct {
	pid, parent, session int
	state                byte
}

func tasks() []task {
	entries, _ := os.ReadDir("/proc") // whatever could be listed
	var found []task
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == 1 {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat") // empty once it has gone
		if t, ok := parseTask(pid, stat); ok {
			found = append(found, t)
		}
	}
	if lodging {
		return descendants(found)
	}
	return found
}

func parseTask(pid int, stat []byte) (t task, ok bool) {
	// The name, in parentheses, may hold anything. After it: state, parent, group, session.
	columns := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(columns) < 4 {
		return task{}, false
	}
	parent, _ := strconv.Atoi(columns[1])
	session, _ := strconv.Atoi(columns[3])
	return task{pid: pid, parent: parent, session: session, state: columns[0][0]}, true
}

// members lists the child's tree. Its PID counts only while it is alive: later it may be reused.
func (c child) members(alive bool) []int {
	var members []int
	childrenOf := map[int][]int{}
	for _, t := range tasks() {
		if (alive && t.session == c.pid) || markOf(t.pid) == c.mark {
			members = append(members, t.pid)
		} else {
			childrenOf[t.parent] = append(childrenOf[t.parent], t.pid)
		}
	}
	for i := 0; i < len(members); i++ {
		members = append(members, childrenOf[members[i]]...)
	}
	return members
}

func (c child) signalTree(signal unix.Signal, alive bool) {
	if signal == unix.SIGKILL {
		c.killTree(alive)
		return
	}
	for _, pid := range c.members(alive) {
		_ = unix.Kill(pid, signal) // it may have exited since the listing
	}
}

// killTree stops the whole tree first, so that nothing forks or changes parent behind the scan.
func (c child) killTree(alive bool) {
	if alive {
		_ = unix.Kill(-c.pid, unix.SIGSTOP)
	}
	stopped := map[int]bool{}
	for grew := true; grew; {
		grew = false
		for _, pid := range c.members(alive) {
			if !stopped[pid] {
				stopped[pid], grew = true, true
				_ = unix.Kill(pid, unix.SIGSTOP)
			}
		}
	}
	for pid := range stopped {
		_ = unix.Kill(pid, unix.SIGKILL)
	}
	awaitTasks(func(t task) bool { return !stopped[t.pid] || t.state == 'Z' })
}

// awaitTasks gives signals a moment to land: a process in a long system call takes them late.
func awaitTasks(settled func(task) bool) {
	for deadline := time.Now().Add(5 * time.Second); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		pending := false
		for _, t := range tasks() {
			pending = !settled(t) || pending
		}
		if !pending {
			return
		}
	}
}

// freeze stops every process, says so with one byte, and resumes them when the client's data ends.
func (s *server) freeze(_ context.Context, none wire.None, in io.Reader, out io.Writer) (wire.None, error) {
	defer s.pause()()
	if _, err := out.Write([]byte{0}); err != nil {
		return none, err
	}
	_, err := io.Copy(io.Discard, in)
	return none, err
}

func (s *server) pause() (resume func()) {
	s.countFreeze(1)
	awaitTasks(func(t task) bool { return t.isVisitor() || strings.IndexByte("TtZ", t.state) >= 0 })
	return func() { s.countFreeze(-1) }
}

// isVisitor reports a process that the runtime started beside the agent, such as Connect.
func (t task) isVisitor() bool { return t.parent == 0 }

// halt kills every process but the visitors, and lets no other start.
func (s *server) halt(why agent.Halt) {
	s.mu.Lock()
	s.halted = cmp.Or(s.halted, why)
	s.mu.Unlock()
	defer s.pause()() // so that nothing forks behind the scan
	awaitTasks(func(t task) bool {
		if !t.isVisitor() {
			_ = unix.Kill(t.pid, unix.SIGKILL)
		}
		return t.isVisitor() || t.state == 'Z'
	})
}

func (s *server) whyHalted() agent.Halt {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.halted
}

func (s *server) countFreeze(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.freezes += change
	signal := unix.SIGSTOP
	if s.freezes == 0 {
		signal = unix.SIGCONT
	}
	if lodging {
		signalDescendants(signal)
		return
	}
	_ = unix.Kill(-1, signal) // fails only when there is no process
}
