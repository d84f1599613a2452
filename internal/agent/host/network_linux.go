package host

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// createNetwork makes the namespace that a sandbox's containers share, at NetworkFile.
// It has a loopback interface and nothing else.
func createNetwork() error {
	if err := os.WriteFile(NetworkFile, nil, 0o600); err != nil {
		return err
	}
	done := make(chan error)
	go func() {
		// Never unlocked, so the thread ends with the goroutine: it may not return to the host's network.
		runtime.LockOSThread()
		done <- enterNewNetwork()
	}()
	if err := <-done; err != nil {
		return fmt.Errorf("creating the sandbox's network: %w", err)
	}
	return nil
}

func enterNewNetwork() error {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return err
	}
	if err := bind("/proc/thread-self/ns/net", NetworkFile, 0); err != nil {
		return err
	}
	// As in Docker, so that a server needs no root to listen on port 80.
	_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	return raiseLoopback()
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd) //nolint:errcheck // nothing was written
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}
