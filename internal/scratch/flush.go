package scratch

import (
	"errors"
	"os"
)

// Flush makes a file, or a directory's entries, survive a power cut.
func Flush(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
