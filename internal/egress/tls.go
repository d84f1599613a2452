package egress

import (
	"bufio"
	"io"
)

const (
	tlsFirstRecordType = 20
	tlsHandshake       = 22
	tlsLastRecordType  = 24
	tlsMajor           = 3
	tlsClientHello     = 1
	tlsServerName      = 0

	recordHeaderBytes    = 5
	handshakeHeaderBytes = 4
	maxHelloBytes        = 64 << 10
)

// startsTLS is true of every kind of record, since servers skip some that come before a ClientHello.
func startsTLS(input *bufio.Reader) bool {
	start, err := input.Peek(1)
	if err != nil || start[0] < tlsFirstRecordType || start[0] > tlsLastRecordType {
		return false
	}
	start, err = input.Peek(2)
	return err == nil && start[1] == tlsMajor
}

// readClientHello reads as many records as a ClientHello spans, and returns them with its server name.
func readClientHello(input io.Reader) (name string, records []byte, err error) {
	var message []byte
	for len(message) < handshakeHeaderBytes || len(message) < handshakeHeaderBytes+bigEndian(message[1:4]) {
		var header [recordHeaderBytes]byte
		if _, err := io.ReadFull(input, header[:]); err != nil {
			return "", nil, err
		}
		size := bigEndian(header[3:])
		if header[0] != tlsHandshake || size == 0 || len(records)+recordHeaderBytes+size > maxHelloBytes {
			return "", nil, errUnverifiable
		}
		records = append(append(records, header[:]...), make([]byte, size)...)
		payload := records[len(records)-size:]
		if _, err := io.ReadFull(input, payload); err != nil {
			return "", nil, err
		}
		message = append(message, payload...)
	}
	name, ok := serverName(message)
	if !ok {
		return "", nil, errUnverifiable
	}
	return name, records, nil
}

// serverName accepts only a ClientHello with exactly one name and no bytes to spare.
func serverName(message []byte) (name string, ok bool) {
	const versionAndRandomBytes = 2 + 32
	outer := tlsReader{data: message}
	kind, hello := bigEndian(outer.take(1)), outer.vector(3)
	hello.take(versionAndRandomBytes)
	hello.vector(1) // session ID
	hello.vector(2) // cipher suites
	hello.vector(1) // compression methods
	extensions := hello.vector(2)
	for len(extensions.data) > 0 {
		extension, body := bigEndian(extensions.take(2)), extensions.vector(2)
		if extension != tlsServerName {
			continue
		}
		list := body.vector(2)
		nameType, host := bigEndian(list.take(1)), list.vector(2)
		if name != "" || nameType != 0 || len(host.data) == 0 || !list.done() || !body.done() {
			return "", false
		}
		name = string(host.data)
	}
	return name, name != "" && kind == tlsClientHello && outer.done() && hello.done() && extensions.done()
}

// A tlsReader reads nothing more after it has run short once.
type tlsReader struct {
	data  []byte
	short bool
}

func (r *tlsReader) take(n int) (taken []byte) {
	if n > len(r.data) {
		r.data, r.short = nil, true
		return nil
	}
	taken, r.data = r.data[:n], r.data[n:]
	return taken
}

// vector reads bytes that follow their length.
func (r *tlsReader) vector(lengthBytes int) tlsReader {
	return tlsReader{data: r.take(bigEndian(r.take(lengthBytes)))}
}

func (r *tlsReader) done() bool { return !r.short && len(r.data) == 0 }

func bigEndian(data []byte) (n int) {
	for _, b := range data {
		n = n<<8 | int(b)
	}
	return n
}
