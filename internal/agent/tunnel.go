package agent

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent/wire"
)

const (
	// idleAccepts calls wait for a connection at any time, so that several can start at once.
	idleAccepts = 4
	// maxTunnelled bounds what a workload can make the provider hold.
	maxTunnelled = 256
)

// Tunnel opens a port on the container's loopback. Until ctx ends, serve gets each connection to it.
func (c Client) Tunnel(ctx context.Context, serve func(context.Context, net.Conn)) (netip.AddrPort, error) {
	address, err := repeatable(ctx, c, MethodListen, wire.None{})
	if err != nil {
		return address, err
	}
	for range idleAccepts {
		go c.acceptAll(ctx, make(chan struct{}, maxTunnelled/idleAccepts), serve)
	}
	return address, nil
}

func (c Client) acceptAll(ctx context.Context, slots chan struct{}, serve func(context.Context, net.Conn)) {
	for ctx.Err() == nil {
		slots <- struct{}{}
		conn, err := c.accept(ctx)
		if err != nil {
			<-slots
			time.Sleep(200 * time.Millisecond)
			continue
		}
		go func() {
			defer func() { <-slots }()
			defer conn.Close()
			serve(ctx, conn)
		}()
	}
}

// accept returns once the agent has sent the byte that announces a connection.
func (c Client) accept(ctx context.Context) (net.Conn, error) {
	fromAgent, feed := net.Pipe()
	drain, toAgent := net.Pipe()
	go func() {
		_, _ = MethodAccept.Stream(ctx, c.Dial, wire.None{}, drain, feed) // the agent resets what was cut
		_, _ = feed.Close(), drain.Close()
	}()
	conn := duplex{Conn: fromAgent, out: toAgent}
	if _, err := io.ReadFull(conn, make([]byte, 1)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// A duplex is two pipes, so that one direction can end before the other.
type duplex struct {
	net.Conn
	out net.Conn
}

func (d duplex) Write(data []byte) (int, error)     { return d.out.Write(data) }
func (d duplex) CloseWrite() error                  { return d.out.Close() }
func (d duplex) Close() error                       { return errors.Join(d.out.Close(), d.Conn.Close()) }
func (d duplex) SetWriteDeadline(t time.Time) error { return d.out.SetWriteDeadline(t) }

func (d duplex) SetDeadline(t time.Time) error {
	return errors.Join(d.SetReadDeadline(t), d.SetWriteDeadline(t))
}
