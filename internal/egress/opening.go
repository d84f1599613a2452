package egress

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"
)

const blanks = " \t\v\f\r\n"

// An opening is a client's first bytes, as many as it takes to tell whether they are HTTP.
type opening struct {
	data []byte
	// start is where the first line that is not blank begins, and sent how much the server has had.
	start, sent int
	isHTTP      bool
}

// readOpening reads the first line that is not blank. Whenever the client pauses, the server gets
// what has come so far: another protocol may be waiting for an answer, while an HTTP server
// acts on nothing before the line ends.
func readOpening(client *bufio.Reader, server io.Writer) (o opening, err error) {
	var inWord, pastWord bool
	for len(o.data) < maxHeadBytes {
		if client.Buffered() == 0 && len(o.unsent()) > 0 {
			if _, err := server.Write(o.unsent()); err != nil {
				return o, err
			}
			o.sent = len(o.data)
		}
		next, err := client.ReadByte()
		if errors.Is(err, io.EOF) {
			// Some servers take the end of the stream for the end of the line.
			o.isHTTP = resemblesRequest(string(o.data))
			return o, nil
		} else if err != nil {
			return o, err
		}
		o.data = append(o.data, next)
		switch {
		case next == '\n' && inWord:
			o.isHTTP = resemblesRequest(string(o.data))
			return o, nil
		case next == '\n':
			o.start = len(o.data)
		case next == 0 && !pastWord:
			return o, nil // no method has a NUL, and most binary protocols have one early
		case strings.IndexByte(blanks, next) >= 0:
			pastWord = inWord
		default:
			inWord = true
		}
	}
	if bytes.ContainsAny(o.data, blanks) {
		return o, errUnverifiable
	}
	return o, nil
}

func (o opening) unsent() []byte { return o.data[o.sent:] }

// requestLine returns the line without its ending, and how much of it the server has had.
func (o opening) requestLine() (line string, sent int) {
	return trimLineEnd(string(o.data[o.start:])), max(o.sent-o.start, 0)
}

// resemblesRequest is far laxer than readRequest, so that what only a lenient server
// would take for HTTP, version 0.9 included, is refused and not passed on.
func resemblesRequest(line string) bool {
	line = strings.ToUpper(line)
	words := strings.Fields(line)
	return strings.Contains(line, "HTTP/") ||
		len(words) > 1 && words[0] == "GET" && (words[1][0] == '/' || strings.Contains(words[1], "://"))
}
