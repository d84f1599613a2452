package server

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent/wire"
)

// A filter drops packets, so only a wait shows that one is at work.
const (
	allowedWait   = 500 * time.Millisecond
	minDeniedWait = 100 * time.Millisecond
)

func connects(address string, wait time.Duration) bool {
	conn, err := net.DialTimeout("tcp", address, wait)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

func (r *resident) reach(_ context.Context, reach agent.Reach) (reached agent.Reached, err error) {
	if r.booted.Load() != nil {
		return reached, errors.New("the sandbox is already set up")
	}
	// The allowed one goes first, and shows how long an answer takes.
	began := time.Now()
	if reached.Allowed = connects(reach.Allowed.String(), allowedWait); reached.Allowed && reach.Denied.IsValid() {
		reached.Denied = connects(reach.Denied.String(), minDeniedWait+4*time.Since(began))
	}
	return reached, nil
}

// Witness gives other pods something that is known to answer, to try their policy on.
func Witness(ports []string) error {
	failed := make(chan error)
	// As the first process, it would otherwise ignore the kubelet's signal.
	ending := make(chan os.Signal, 1)
	signal.Notify(ending, unix.SIGTERM)
	go func() {
		<-ending
		failed <- nil
	}()
	for _, port := range ports {
		listener, err := net.Listen("tcp", ":"+port)
		if err != nil {
			return err
		}
		go func() { failed <- closeEach(listener) }()
	}
	return <-failed
}

func closeEach(listener net.Listener) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		_ = conn.Close()
	}
}

func (r *resident) listen(context.Context, wire.None) (netip.AddrPort, error) {
	listener, err := r.tunnel()
	if err != nil {
		return netip.AddrPort{}, err
	}
	return netip.ParseAddrPort(listener.Addr().String())
}

// accept announces the tunnel's next connection with one byte, and then carries it.
func (r *resident) accept(ctx context.Context, none wire.None, in io.Reader, out io.Writer) (wire.None, error) {
	if _, err := r.tunnel(); err != nil {
		return none, err
	}
	var conn *net.TCPConn
	select {
	case conn = <-r.tunnelled:
	case <-ctx.Done():
		return none, ctx.Err()
	}
	defer conn.Close()
	go func() {
		if _, err := io.Copy(conn, in); err != nil {
			_ = conn.SetLinger(0) // a reset, so that a cut download never looks complete
			_ = conn.Close()
		}
		_ = conn.CloseWrite()
	}()
	if _, err := out.Write([]byte{0}); err != nil {
		return none, err
	}
	_, err := io.Copy(out, conn)
	return none, err
}

func (r *resident) openTunnel() (net.Listener, error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			if conn, err := listener.AcceptTCP(); err == nil {
				r.tunnelled <- conn
			} else {
				time.Sleep(50 * time.Millisecond) // descriptors have run out
			}
		}
	}()
	return listener, nil
}
