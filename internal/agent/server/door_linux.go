package server

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent/wire"
)

// doorAddress is abstract, so there is no file for the workload to replace.
func doorAddress(name string) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: "@sandbox-agent/" + name}
}

// Connect hands its standard input and output to the agent, and waits until that is done with
// them. No data passes through it, so it does not matter when the container is paused.
func Connect(name string) error {
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // the workload may be the same user
	door, err := net.DialUnix("unix", nil, doorAddress(name))
	if err != nil {
		return err
	}
	if err := wire.SendDescriptors(door, 0, 1); err != nil {
		return err
	}
	refusal, err := io.ReadAll(door)
	if len(refusal) > 0 {
		return errors.New(string(refusal))
	}
	return err
}

// maxStrangers is how many visitors may wait to show the key. The workload can knock too,
// so the oldest gives way rather than the newest.
const maxStrangers = 64

func admit(door *net.UnixListener, keyHash string, calls *wire.Server) {
	var strangers [maxStrangers]*atomic.Pointer[net.UnixConn]
	for turn := 0; ; turn = (turn + 1) % maxStrangers {
		visitor, err := door.AcceptUnix()
		if err != nil {
			time.Sleep(50 * time.Millisecond) // descriptors have run out
			continue
		}
		if strangers[turn] != nil {
			if oldest := strangers[turn].Swap(nil); oldest != nil {
				_ = oldest.Close()
			}
		}
		place := new(atomic.Pointer[net.UnixConn])
		place.Store(visitor)
		strangers[turn] = place
		go func() {
			defer visitor.Close()
			if err := host(visitor, keyHash, calls, func() { place.Store(nil) }); err != nil {
				_, _ = io.WriteString(visitor, err.Error())
			}
		}()
	}
}

// streams is a visitor's standard input and output.
type streams struct{ in, out *os.File }

func (s streams) Read(data []byte) (int, error)  { return s.in.Read(data) }
func (s streams) Write(data []byte) (int, error) { return s.out.Write(data) }
func (s streams) Close() error                   { return errors.Join(s.in.Close(), s.out.Close()) }

func host(visitor *net.UnixConn, keyHash string, calls *wire.Server, known func()) error {
	stream, err := receiveStreams(visitor)
	if err != nil {
		return err
	}
	defer stream.Close()
	go func() {
		_, _ = io.Copy(io.Discard, visitor) // returns when it is killed
		_ = stream.Close()
	}()
	key := make([]byte, agent.KeyBytes)
	if _, err := io.ReadFull(stream, key); err != nil || agent.Key(key).Hash() != keyHash {
		return errors.New("that is not the sandbox's key")
	}
	known()
	if _, err := stream.Write([]byte{0}); err != nil {
		return err
	}
	session, err := wire.AcceptSession(stream)
	if err == nil {
		_ = calls.Serve(session) // it ends with the stream
	}
	return err
}

func receiveStreams(visitor *net.UnixConn) (streams, error) {
	fds, err := wire.ReceiveDescriptors(visitor, 2)
	if err != nil {
		return streams{}, err
	}
	var files []*os.File
	for _, fd := range fds {
		// Polled rather than blocking, so that the agent's threads stay free.
		err = errors.Join(err, unix.SetNonblock(fd, true))
		files = append(files, os.NewFile(uintptr(fd), "stream"))
	}
	if err != nil || len(files) != 2 {
		closeAll(files...)
		return streams{}, errors.Join(fmt.Errorf("got %d streams", len(files)), err)
	}
	return streams{files[0], files[1]}, nil
}
