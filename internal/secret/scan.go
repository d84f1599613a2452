package secret

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/stream"
)

// Guard returns a function that produces what pack does, a tar, and fails as soon as a
// file's content, name, link or attributes hold a secret. It cannot see into compressed files.
func (m *Matcher) Guard(pack func(io.Writer) error) func(io.Writer) error {
	if m == nil {
		return pack
	}
	return func(w io.Writer) error {
		return stream.Pipe(pack, func(packed io.Reader) error { return m.scan(io.TeeReader(packed, w)) })
	}
}

func (m *Matcher) scan(packed io.Reader) error {
	archive, buffer := tar.NewReader(packed), make([]byte, 256<<10)
	masker := m.Masking(io.Discard)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, packed) // reaches the packer's verdict
			return err
		}
		if err != nil {
			return err
		}
		_, _ = fmt.Fprint(masker, header.Name, "\x00", header.Linkname, "\x00", header.PAXRecords, "\x00") // Discard never fails
		if _, err := io.CopyBuffer(masker, archive, buffer); err != nil {
			return err
		}
		if _ = masker.Close(); masker.found {
			return fmt.Errorf("the file %q contains a secret, which the snapshot would publish; delete it before the step ends, "+
				"write it under /tmp, or pass it with secret_files_wo", m.MaskBytes([]byte("/"+header.Name)))
		}
	}
}
