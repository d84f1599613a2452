// Package stream joins writers to readers, and keeps parts of what they carry.
package stream

import "io"

// Pipe hands read what write produces, and returns once both have. A failure of write
// reaches read as the stream's error, and write's next write fails once read has returned.
func Pipe(write func(io.Writer) error, read func(io.Reader) error) error {
	r, w := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		w.CloseWithError(write(w))
	}()
	defer func() {
		_ = r.Close()
		<-written
	}()
	return read(r)
}
