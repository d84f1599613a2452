package agent

import (
	"context"
	"encoding/binary"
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

// SendChunks is what an agent sends of a tunnelled connection: one byte to announce it, then
// each read after its size, and a size of zero at its end, since the other direction may go on.
func SendChunks(out io.Writer, from io.Reader) error {
	if _, err := out.Write([]byte{0}); err != nil {
		return err
	}
	for chunk := make([]byte, 32<<10); ; {
		n, readErr := from.Read(chunk[sizeBytes:])
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return readErr
		}
		binary.BigEndian.PutUint16(chunk, uint16(n))
		if _, err := out.Write(chunk[:sizeBytes+n]); err != nil || n == 0 {
			return err
		}
	}
}

const sizeBytes = 2

func receiveChunks(to io.Writer, from io.Reader) error {
	for size := make([]byte, sizeBytes); ; {
		if _, err := io.ReadFull(from, size); err != nil || binary.BigEndian.Uint16(size) == 0 {
			return err
		}
		if _, err := io.CopyN(to, from, int64(binary.BigEndian.Uint16(size))); err != nil {
			return err
		}
	}
}

// accept returns once the agent has announced a connection.
func (c Client) accept(ctx context.Context) (net.Conn, error) {
	chunks, sent := io.Pipe()
	drain, toAgent := io.Pipe()
	go func() {
		_, err := MethodAccept.Stream(ctx, c.Dial, wire.None{}, drain, sent) // the agent resets what was cut
		_, _ = sent.CloseWithError(err), drain.Close()
	}()
	if _, err := io.ReadFull(chunks, make([]byte, 1)); err != nil {
		return nil, err
	}
	fromAgent, feed := net.Pipe()
	go func() {
		_ = receiveChunks(feed, chunks)
		_ = feed.Close()
		_, _ = io.Copy(io.Discard, chunks) // ending the call early would cut the other direction
	}()
	return duplex{Conn: fromAgent, out: toAgent}, nil
}

// A duplex is two pipes, so that one direction can end before the other. Only reads have a deadline.
type duplex struct {
	net.Conn
	out *io.PipeWriter
}

func (d duplex) Write(data []byte) (int, error) { return d.out.Write(data) }
func (d duplex) CloseWrite() error              { return d.out.Close() }

// Close with no CloseWrite before it reaches the workload as a reset.
func (d duplex) Close() error {
	return errors.Join(d.out.CloseWithError(net.ErrClosed), d.Conn.Close())
}
