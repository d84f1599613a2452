package server

import (
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent"
)

// reserveThreads starts threads while it still can: Go dies when it cannot start
// one, and never ends an idle one.
func reserveThreads() {
	var holders sync.WaitGroup
	defer holders.Wait() // until they are idle, Go may start yet more
	release := make(chan struct{})
	defer close(release)
	for range agent.Threads {
		if tasks, err := os.ReadDir("/proc/self/task"); err == nil && len(tasks) >= agent.Threads {
			return
		}
		locked := make(chan struct{})
		holders.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			close(locked)
			<-release
		})
		<-locked
	}
}

// shedThreads ends the threads that Go started meanwhile on its own, as it does on a slow
// machine. Each would take one of the workload's processes.
func shedThreads() {
	for range agent.Threads {
		if tasks, _ := os.ReadDir("/proc/self/task"); len(tasks) <= agent.Threads {
			return
		}
		doomed := make(chan int)
		go func() {
			runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
			doomed <- unix.Gettid()
		}()
		for thread := <-doomed; unix.Tgkill(os.Getpid(), thread, 0) == nil; {
			time.Sleep(time.Millisecond)
		}
	}
}
