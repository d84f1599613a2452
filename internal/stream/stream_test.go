package stream

import (
	"errors"
	"io"
	"testing"
)

func TestPipeHandsTheWritersFailureToTheReader(t *testing.T) {
	failure := errors.New("the disk is full")
	var got []byte
	err := Pipe(func(w io.Writer) error {
		_, _ = io.WriteString(w, "start")
		return failure
	}, func(r io.Reader) (err error) {
		got, err = io.ReadAll(r)
		return err
	})
	if string(got) != "start" || !errors.Is(err, failure) {
		t.Errorf("got %q and %v", got, err)
	}
}

func TestPipeEndsTheWriterWhenTheReaderStopsEarly(t *testing.T) {
	var writeErr error
	err := Pipe(func(w io.Writer) error {
		_, writeErr = io.WriteString(w, "unread")
		return writeErr
	}, func(io.Reader) error { return nil })
	if err != nil || !errors.Is(writeErr, io.ErrClosedPipe) {
		t.Errorf("the reader gave %v, and the writer got %v", err, writeErr)
	}
}

func TestHeadTakesAllAndKeepsTheStart(t *testing.T) {
	head := Head{Limit: 6}
	for _, part := range []string{" abc", "defg", "hi"} {
		if n, err := io.WriteString(&head, part); n != len(part) || err != nil {
			t.Fatalf("it took %d bytes of %q: %v", n, part, err)
		}
	}
	if got := head.String(); got != "abcde" {
		t.Errorf("it kept %q", got)
	}
}
