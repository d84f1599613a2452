package egress

import (
	"slices"
	"strings"
)

const (
	maxNameBytes  = 253
	maxLabelBytes = 63
	digits        = "0123456789"
)

// ValidName reports whether name is a lower-case host name with no final dot.
// Spellings that some resolvers read as an address, such as "127.1" or "0x7f000001", are not.
func ValidName(name string) bool {
	if len(name) > maxNameBytes {
		return false
	}
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > maxLabelBytes || strings.ContainsFunc(label, notInLabel) {
			return false
		}
	}
	if hex, found := strings.CutPrefix(lastLabel(name), "0x"); found {
		return !consistsOf(hex, digits+"abcdef")
	}
	return !consistsOf(lastLabel(name), digits)
}

// ReservedName reports whether name always stands for loopback or a metadata service.
func ReservedName(name string) bool {
	return lastLabel(name) == "localhost" || name == "metadata.google.internal" || name == "metadata.goog"
}

// localName reports whether name can only mean something on a private network.
func localName(name string) bool {
	return !strings.Contains(name, ".") ||
		slices.Contains([]string{"arpa", "corp", "home", "internal", "lan", "local", "localdomain"}, lastLabel(name))
}

func canonicalName(name string) string { return lowerASCII(strings.TrimSuffix(name, ".")) }

// lowerASCII folds as servers do. Unicode folding would turn a Kelvin sign into a "k".
func lowerASCII(text string) string {
	folded := []byte(text)
	for i, c := range folded {
		if 'A' <= c && c <= 'Z' {
			folded[i] = c - 'A' + 'a'
		}
	}
	return string(folded)
}

func notInLabel(r rune) bool {
	return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' && r != '_'
}

func lastLabel(name string) string { return name[strings.LastIndexByte(name, '.')+1:] }

func consistsOf(text, characters string) bool { return strings.Trim(text, characters) == "" }
