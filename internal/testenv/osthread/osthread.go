// Package osthread runs what Linux ties to one thread on a thread of its own.
package osthread

import (
	"os/exec"
	"runtime"
)

// Keeps other goroutines off the main thread, which alone cannot end after leaving a namespace.
func init() { runtime.LockOSThread() }

// Spare runs work on a thread that ends afterwards, so that work may leave its namespaces.
func Spare(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		done <- work()
	}()
	return <-done
}

// StartChild starts a server that dies with the test binary. exited closes once it has ended.
func StartChild(process *exec.Cmd) (exited <-chan struct{}, err error) {
	dieWithParent(process)
	started, ended := make(chan error), make(chan struct{})
	go func() {
		// The parent that it dies with is this thread, which another test could otherwise take and end.
		runtime.LockOSThread()
		defer close(ended)
		started <- process.Start()
		_ = process.Wait() // it only ever ends by failing or being killed
	}()
	return ended, <-started
}
