package runner

import (
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"slices"
	"unicode/utf8"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

// excerptBytes is how much of a stream's end an error may quote, whatever the cap.
const excerptBytes = 4 << 10

// A capture keeps the head and tail of a stream, and the size and hash of all of it.
type capture struct {
	limit int
	head  []byte
	// recent is at least the last max(limit, excerptBytes) bytes of the stream.
	recent []byte
	size   int64
	hash   hash.Hash
}

func newCapture(limit int64) *capture { return &capture{limit: int(limit), hash: sha256.New()} }

func (c *capture) Write(data []byte) (int, error) {
	c.size += int64(len(data))
	c.hash.Write(data)
	c.head = append(c.head, data[:min(len(data), c.limit/2-len(c.head))]...)
	keep := max(c.limit, excerptBytes)
	c.recent = append(c.recent, lastBytes(data, keep)...)
	if len(c.recent) > 2*keep {
		c.recent = c.recent[:copy(c.recent, lastBytes(c.recent, keep))]
	}
	return len(data), nil
}

func lastBytes(data []byte, count int) []byte { return data[max(0, len(data)-count):] }

func (c *capture) output() spec.Output {
	output := spec.Output{Size: c.size, SHA256: hex.EncodeToString(c.hash.Sum(nil))}
	if c.size <= int64(c.limit) {
		output.Head = slices.Clone(c.recent)
		return output
	}
	output.Head = withoutCutEnd(c.head)
	output.Tail = slices.Clone(withoutCutStart(lastBytes(c.recent, c.limit-len(c.head))))
	return output
}

// withoutCutEnd drops the first bytes of a character whose rest was cut off.
func withoutCutEnd(data []byte) []byte {
	for i := len(data) - 1; i >= max(0, len(data)-utf8.UTFMax+1); i-- {
		if utf8.RuneStart(data[i]) {
			if !utf8.FullRune(data[i:]) {
				return data[:i]
			}
			break
		}
	}
	return data
}

// withoutCutStart drops the last bytes of a character whose start was cut off.
func withoutCutStart(data []byte) []byte {
	for range utf8.UTFMax - 1 {
		if len(data) == 0 || utf8.RuneStart(data[0]) {
			break
		}
		data = data[1:]
	}
	return data
}
