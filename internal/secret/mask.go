package secret

import (
	"bytes"
	"io"
)

// Mask stands where a secret was.
const Mask = "***"

// maxHeldBreaks bounds what an endless run of line breaks can make a Masker hold.
const maxHeldBreaks = 64 << 10

// maxShownBytes is how much of a secret's start a prompt Masker may give away.
const maxShownBytes = 3

// A Masker replaces secrets in a stream, wherever its writes happen to be cut. It holds
// back only what could be the start of one.
type Masker struct {
	matcher *Matcher
	out     io.Writer
	pending []byte
	joined  []byte
	// masked is how much of pending has been dealt with already: by a Mask, or else it was shown.
	masked int
	shown  bool
	found  bool
	prompt bool
}

// Masking returns a writer that passes on to w. Close it to pass on the rest.
func (m *Matcher) Masking(w io.Writer) *Masker { return &Masker{matcher: m, out: w} }

// MaskingPromptly is Masking for a stream that is read before it ends. Many a line ends in a
// letter that some secret starts with, and would otherwise stay cut short until the next comes.
func (m *Matcher) MaskingPromptly(w io.Writer) *Masker {
	return &Masker{matcher: m, out: w, prompt: true}
}

// MaskBytes masks data that is complete.
func (m *Matcher) MaskBytes(data []byte) []byte {
	var masked bytes.Buffer
	masker := m.Masking(&masked)
	_, _ = masker.Write(data) // a buffer never fails
	_ = masker.Close()
	return masked.Bytes()
}

func (m *Masker) Write(data []byte) (int, error) {
	if m.matcher == nil {
		return m.out.Write(data)
	}
	m.pending = append(m.pending, data...)
	if err := m.pass(false); err != nil || !m.prompt {
		return len(data), err
	}
	return len(data), m.showLineEnd()
}

// showLineEnd keeps what it shows pending, so that the rest of a secret is still masked.
func (m *Masker) showLineEnd() error {
	rest := m.pending[m.masked:]
	if len(rest) == 0 || !isBreak(rest[len(rest)-1]) || len(withoutBreaks(nil, m.pending)) > maxShownBytes {
		return nil
	}
	m.masked, m.shown = len(m.pending), true
	_, err := m.out.Write(rest)
	return err
}

// Close does not close the underlying writer.
func (m *Masker) Close() error {
	if len(m.pending) == 0 {
		return nil
	}
	return m.pass(true)
}

func (m *Masker) pass(all bool) error {
	m.joined = withoutBreaks(m.joined, m.pending)
	cut := len(m.pending)
	if !all {
		cut = m.decided()
	}
	var out []byte
	cursor := m.masked
	for _, secret := range m.spans() {
		if secret.start >= cut {
			break // it is found again next time
		}
		if secret.start >= cursor {
			out = append(append(out, m.pending[cursor:secret.start]...), Mask...)
		} else if m.shown {
			out = append(out, Mask...)
		}
		cursor, m.found, m.shown = max(cursor, secret.end), true, false
	}
	var err error
	if len(out) > 0 {
		_, err = m.out.Write(out)
	}
	if cursor < cut && err == nil {
		_, err = m.out.Write(m.pending[cursor:cut])
	}
	m.masked = max(cursor-cut, 0)
	m.shown = m.shown && m.masked > 0
	m.pending = m.pending[:copy(m.pending, m.pending[cut:])]
	return err
}

// decided is how much of pending no later data can change the meaning of.
func (m *Masker) decided() int {
	held := m.matcher.undecided(m.joined)
	cut := len(m.pending)
	for left := held; left > 0; {
		if cut--; !isBreak(m.pending[cut]) {
			left--
		}
	}
	if len(m.pending)-cut-held > maxHeldBreaks {
		return len(m.pending)
	}
	return cut
}

// spans finds the secrets in joined, and gives their places in pending.
func (m *Masker) spans() []span {
	found := m.matcher.find(m.joined)
	if len(found) == 0 {
		return nil
	}
	places := make([]int, 0, len(m.joined))
	for i, b := range m.pending {
		if !isBreak(b) {
			places = append(places, i)
		}
	}
	for i, s := range found {
		found[i] = span{places[s.start], places[s.end-1] + 1}
	}
	return found
}

// MaskName masks a host name, which fold has made of what the sandbox asked for.
func (m *Matcher) MaskName(name string, fold func(string) string) string {
	if m == nil {
		return name
	}
	var folded Matcher
	for _, pattern := range m.patterns {
		folded.patterns = append(folded.patterns, []byte(fold(string(pattern))))
	}
	return string(folded.MaskBytes([]byte(name)))
}
