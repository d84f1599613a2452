package image

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const (
	// Real files shrink to a tenth at best, but for runs of zeros, which the allowance is for.
	maxExpansion       = 200
	expansionAllowance = 4 << 30
	maxImageBytes      = 256 << 30
)

// checkExpansion goes by what has been read so far, since a manifest can claim any size.
func checkExpansion(stored, plain int64) error {
	if plain > expansionAllowance+maxExpansion*stored {
		return fmt.Errorf("the layer unpacks to over %d GiB plus %d times its compressed size; leave out large files that hold only zeros, "+
			"such as disk images, or the /var/log/lastlog that useradd writes without -l", expansionAllowance>>30, maxExpansion)
	}
	return nil
}

// A countingReader may be read by a decoder's own goroutine.
type countingReader struct {
	io.Reader
	count atomic.Int64
}

func (c *countingReader) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.count.Add(int64(n))
	return n, err
}

// A checkedReader fails once check refuses the size that it has reached.
type checkedReader struct {
	io.ReadCloser
	size  int64
	check func(size int64) error
}

func (c *checkedReader) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.size += int64(n)
	if refusal := c.check(c.size); refusal != nil {
		return 0, refusal
	}
	return n, err
}

// unpackedSizes adds up an image's layers as they are extracted, each once however often that is.
type unpackedSizes struct {
	mu      sync.Mutex
	byLayer map[v1.Hash]int64
	total   int64
}

func (u *unpackedSizes) counting(layer v1.Hash, plain io.ReadCloser) io.ReadCloser {
	if u == nil { // a step's own layer
		return plain
	}
	return &checkedReader{ReadCloser: plain, check: func(size int64) error { return u.reached(layer, size) }}
}

func (u *unpackedSizes) reached(layer v1.Hash, size int64) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.byLayer == nil {
		u.byLayer = map[v1.Hash]int64{}
	}
	if more := size - u.byLayer[layer]; more > 0 {
		u.byLayer[layer], u.total = size, u.total+more
	}
	if u.total > maxImageBytes {
		return fmt.Errorf("the image unpacks to over %d GiB; use a smaller one", maxImageBytes>>30)
	}
	return nil
}
