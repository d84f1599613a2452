package wire

import (
	"io"
	"net"
	"time"

	"github.com/hashicorp/yamux"
)

func sessionConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	// A sandbox that is throttled or suspended is slow, not gone.
	config.EnableKeepAlive = false
	config.StreamOpenTimeout = 0
	config.ConnectionWriteTimeout *= 1000
	config.MaxStreamWindowSize = 1 << 20
	return config
}

// Listen accepts the connections that Relay carries over stream. It fails once stream ends.
func Listen(stream io.ReadWriteCloser) (net.Listener, error) {
	return yamux.Server(stream, sessionConfig())
}

// A Session is many connections over a stream that crosses a network. It pings, so that no
// proxy takes it for idle, and ends when the far side has not answered for a while.
type Session = yamux.Session

const pingInterval = 10 * time.Second

func remoteConfig(patience time.Duration) *yamux.Config {
	config := sessionConfig()
	config.EnableKeepAlive, config.KeepAliveInterval, config.ConnectionWriteTimeout = true, pingInterval, patience
	return config
}

// OpenSession is the side of a Session that opens connections.
func OpenSession(stream io.ReadWriteCloser) (*Session, error) {
	return yamux.Client(stream, remoteConfig(30*time.Second))
}

// AcceptSession is the side that accepts them. It waits longer, so that the other gives up first.
func AcceptSession(stream io.ReadWriteCloser) (*Session, error) {
	return yamux.Server(stream, remoteConfig(time.Minute))
}

// Relay carries every connection of listener over the one stream, until that ends.
// It closes both.
func Relay(listener net.Listener, stream io.ReadWriteCloser) error {
	defer listener.Close()
	config := sessionConfig()
	session, err := yamux.Client(stream, config)
	if err != nil {
		return err
	}
	defer session.Close()
	go func() {
		<-session.CloseChan()
		_ = listener.Close()
	}()
	for {
		near, err := listener.Accept()
		if session.IsClosed() {
			return nil
		}
		if err != nil {
			return err
		}
		go relayOne(near, session)
	}
}

func relayOne(near net.Conn, session *yamux.Session) {
	defer near.Close()
	far, err := session.Open()
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(far, near)
		_ = far.Close()
	}()
	_, _ = io.Copy(near, far)
	_ = near.Close()
	// Closing a stream only ends our half. Unread data would block the agent's writer for good.
	_, _ = io.Copy(io.Discard, far)
}
