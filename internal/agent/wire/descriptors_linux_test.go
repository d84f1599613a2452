package wire

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestDescriptorsArriveInOrder(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(err)
	var ends [2]*net.UnixConn
	for i, fd := range pair {
		file := os.NewFile(uintptr(fd), "socket")
		conn, err := net.FileConn(file)
		must(errors.Join(err, file.Close()))
		defer conn.Close()
		ends[i] = conn.(*net.UnixConn)
	}
	r, w, err := os.Pipe()
	must(err)
	must(errors.Join(SendDescriptors(ends[0], int(r.Fd()), int(w.Fd())), r.Close(), w.Close()))

	fds, err := ReceiveDescriptors(ends[1], 2)
	if err != nil || len(fds) != 2 {
		t.Fatalf("got %d descriptors: %v", len(fds), err)
	}
	r, w = os.NewFile(uintptr(fds[0]), "r"), os.NewFile(uintptr(fds[1]), "w")
	defer r.Close()
	_, err = w.WriteString("through the copies")
	must(errors.Join(err, w.Close()))
	if got, err := io.ReadAll(r); string(got) != "through the copies" {
		t.Errorf("read %q: %v", got, err)
	}

	_, err = ends[0].Write([]byte{0})
	must(err)
	if fds, err := ReceiveDescriptors(ends[1], 2); len(fds) != 0 || err != nil {
		t.Errorf("a bare byte gave %d descriptors: %v", len(fds), err)
	}
}
