package egress

import (
	"errors"
	"slices"
	"strings"
	"sync"
)

const maxDenials = 256

// A denialLog keeps the latest distinct denials. A repeat moves to the end,
// so that a retry loop neither pushes others out nor hides behind a cursor.
type denialLog struct {
	mu      sync.Mutex
	entries []loggedDenial
	next    uint64
}

type loggedDenial struct {
	Denial
	position uint64
}

// record adds err if it is a denial.
func (l *denialLog) record(err error) {
	if denial, denied := errors.AsType[Denial](err); denied {
		l.add(denial)
	}
}

func (l *denialLog) add(denial Denial) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = slices.DeleteFunc(l.entries, func(e loggedDenial) bool { return e.Denial == denial })
	if len(l.entries) == maxDenials {
		l.entries = slices.Delete(l.entries, 0, 1)
	}
	l.entries = append(l.entries, loggedDenial{denial, l.next})
	l.next++
}

func (l *denialLog) since(cursor uint64) (denials []Denial, next uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var recent []Denial
	for _, e := range l.entries {
		if e.position >= cursor {
			recent = append(recent, e.Denial)
		}
	}
	for _, denial := range recent {
		if !slices.ContainsFunc(recent, denial.retries) {
			denials = append(denials, denial)
		}
	}
	return denials, l.next
}

// retries reports whether d is the lookup of other with a search suffix added.
// One public label is no such suffix: example.com.au is not a retry of example.com.
func (d Denial) retries(other Denial) bool {
	suffix, found := strings.CutPrefix(d.Host, other.Host+".")
	return found && d.Port == 0 && other.Port == 0 &&
		(localName(d.Host) || strings.Contains(suffix, ".") && strings.Contains(other.Host, "."))
}
