package wire

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"
)

// ErrBroken means that a call got no reply, so it may or may not have taken effect.
var ErrBroken = errors.New("the connection to the sandbox broke")

// ErrReadOnly means that a write met a read-only filesystem.
var ErrReadOnly error = syscall.EROFS

func broken(cause error) error {
	if cause == nil {
		return nil
	}
	// Not %w: a socket's io.EOF or ENOENT must not pass for the end or absence of a file.
	return fmt.Errorf("%w: %s", ErrBroken, cause.Error())
}

// These errors keep their identity across a connection.
var codes = map[string]error{
	"not_found": fs.ErrNotExist,
	"exists":    fs.ErrExist,
	"read_only": ErrReadOnly,
	"ended":     ErrBroken,
}

// A remoteError is the far end's own report of a failure.
type remoteError struct {
	Code    string `json:"code,omitempty"`
	Message string `json:"message"`
}

func toRemote(err error) *remoteError {
	if err == nil {
		return nil
	}
	remote := &remoteError{Message: err.Error()}
	for code, known := range codes {
		if errors.Is(err, known) {
			remote.Code = code
		}
	}
	return remote
}

func (e *remoteError) Error() string {
	const most = 8 << 10
	return strings.ToValidUTF8(e.Message[:min(len(e.Message), most)], "\ufffd")
}

func (e *remoteError) Unwrap() error { return codes[e.Code] }
