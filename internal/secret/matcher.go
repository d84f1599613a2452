// Package secret finds secret values in streams, to mask them or to refuse them.
package secret

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
)

const (
	// MinBytes is the length below which a value turns up in ordinary data by chance.
	MinBytes = 6
	// Parts of a secret are looked for only from these lengths on, for the same reason.
	minEncodedBytes = 12
	minLineBytes    = 16
)

// A Matcher knows the forms that some secrets take. Line breaks count neither in a secret
// nor in the stream, so it sees through CRLF and wrapping. A nil Matcher finds nothing.
type Matcher struct{ patterns [][]byte }

// NewMatcher looks for each value as it is, and as URLs, JSON and base64 spell it.
func NewMatcher(values []string) *Matcher {
	var patterns []string
	for _, value := range values {
		value = strings.TrimSpace(value)
		quoted, _ := json.Marshal(value) // a string always encodes
		patterns = append(patterns, value, url.QueryEscape(value), url.PathEscape(value), string(quoted[1:len(quoted)-1]))
		if len(value) >= minEncodedBytes {
			patterns = append(patterns, base64Cores(value)...)
		}
	}
	return newMatcher(patterns)
}

// NewOutputMatcher also looks for each long line of a value alone, as grep or `cat -n`
// would print it. That is too eager for files: a key's first line is in many libraries.
func NewOutputMatcher(values []string) *Matcher {
	all := slices.Clone(values)
	for _, value := range values {
		for line := range strings.Lines(value) {
			if len(strings.TrimSpace(line)) >= minLineBytes {
				all = append(all, line)
			}
		}
	}
	return NewMatcher(all)
}

// base64Cores gives the characters that depend on value alone, at each of the three
// alignments that it can have inside longer text, such as a Basic header's "user:token".
func base64Cores(value string) []string {
	var cores []string
	for shift := range 3 {
		encoded := base64.RawStdEncoding.EncodeToString(append(make([]byte, shift), value...))
		cores = append(cores, encoded[(shift*8+5)/6:(shift+len(value))*8/6])
	}
	return cores
}

func newMatcher(patterns []string) *Matcher {
	slices.Sort(patterns)
	var m Matcher
	for _, pattern := range slices.Compact(patterns) {
		if joined := withoutBreaks(nil, []byte(pattern)); len(joined) > 0 {
			m.patterns = append(m.patterns, joined)
		}
	}
	if len(m.patterns) == 0 {
		return nil
	}
	return &m
}

func isBreak(b byte) bool { return b == '\n' || b == '\r' }

// withoutBreaks reuses the storage of into.
func withoutBreaks(into, data []byte) []byte {
	into = slices.Grow(into[:0], len(data))
	for _, b := range data {
		if !isBreak(b) {
			into = append(into, b)
		}
	}
	return into
}

type span struct{ start, end int }

// find returns every occurrence in order of its start, overlapping ones included.
func (m *Matcher) find(text []byte) []span {
	var found []span
	for _, pattern := range m.patterns {
		for from := 0; ; {
			at := bytes.Index(text[from:], pattern)
			if at < 0 {
				break
			}
			found = append(found, span{from + at, from + at + len(pattern)})
			from += at + 1
		}
	}
	slices.SortFunc(found, func(a, b span) int { return a.start - b.start })
	return found
}

// undecided is the length of the longest end of text that more text could make a secret.
func (m *Matcher) undecided(text []byte) int {
	longest := 0
	for _, pattern := range m.patterns {
		for length := min(len(pattern)-1, len(text)); length > longest; length-- {
			if bytes.HasPrefix(pattern, text[len(text)-length:]) {
				longest = length
			}
		}
	}
	return longest
}
