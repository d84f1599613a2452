package spec

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"path"
	"regexp"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A document has a colon and then white space, or braces. Anything else is meant as a name.
var documentPattern = regexp.MustCompile(`:\s|[{\n\x00]`)

// asDocument returns the document that an argument holds, as text or from filebase64().
// Terraform's file() reads only UTF-8, so that is how UTF-16 gets here.
func asDocument(value string) (document string, ok bool) {
	if documentPattern.MatchString(value) {
		return value, true
	}
	decoded, err := base64.StdEncoding.DecodeString(value)
	// A misspelt name can be base64 too, but hardly of text.
	isName := CheckName(value) == nil && !utf8.Valid(decoded)
	return string(decoded), err == nil && !isName && documentPattern.Match(decoded)
}

// documentText gives UTF-8 with no byte-order mark.
func documentText(document string) (string, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), []byte(document))
	if err != nil {
		return "", fmt.Errorf("the document is not text; save it as UTF-8: %w", err)
	}
	line := 0
	for content := range bytes.Lines(text) {
		if line++; !utf8.Valid(content) || bytes.IndexByte(content, 0) >= 0 {
			return "", Problems{{Line: line, Message: "this is neither UTF-8 nor UTF-16 with a byte-order mark; save the file as UTF-8"}}
		}
	}
	return string(text), nil
}

// IsFileName reports whether value ends as the name of a document's file does.
func IsFileName(value string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, path.Ext(value))
}

// checkNotFileName catches the name of a file in the place of its text.
func checkNotFileName(value string) error {
	if IsFileName(value) {
		return fmt.Errorf("%q looks like a file name; pass its text with file(%[1]q), or with filebase64() if it is UTF-16", value)
	}
	return nil
}
