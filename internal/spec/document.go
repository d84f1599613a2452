package spec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxDocumentBytes = 1 << 20
	maxDocumentDepth = 32
)

var tabIndent = regexp.MustCompile(`(?m)^ *\t[ \t]*[^\s#]`)

// parseDocument reads one YAML or JSON document, whichever way an editor saved it.
func parseDocument(document string) (*yaml.Node, error) {
	if len(document) > maxDocumentBytes {
		return nil, fmt.Errorf("the document is %d bytes; the limit is 1 MiB", len(document))
	}
	source, _, err := transform.String(unicode.BOMOverride(transform.Nop), document)
	if err != nil {
		return nil, fmt.Errorf("the document is not text; save it as UTF-8: %w", err)
	}
	// JSON is not quite a subset of YAML: surrogate pairs and some raw characters differ.
	if json.Valid([]byte(source)) {
		decoder := json.NewDecoder(strings.NewReader(source))
		decoder.UseNumber()
		return (&jsonReader{decoder: decoder, source: source, line: 1}).node(0)
	}
	return parseYAML(source)
}

func parseYAML(source string) (*yaml.Node, error) {
	decoder := yaml.NewDecoder(strings.NewReader(source))
	var found *yaml.Node
	for {
		var root yaml.Node
		switch err := decoder.Decode(&root); {
		case errors.Is(err, io.EOF) && found == nil:
			return nil, errors.New("the document is empty; give it at least one setting")
		case errors.Is(err, io.EOF):
			return found, nil
		case err != nil:
			return nil, syntaxError(source, err)
		case isNull(root.Content[0]):
		case found != nil:
			return nil, Problems{{Line: root.Line, Message: `a second document starts here; keep one to a file`}}
		default:
			found = root.Content[0]
		}
	}
}

func syntaxError(source string, err error) error {
	if at := tabIndent.FindStringIndex(source); at != nil && !strings.HasPrefix(strings.TrimSpace(source), "{") {
		return Problems{{Line: 1 + strings.Count(source[:at[0]], "\n"), Message: "YAML cannot be indented with tabs; use spaces"}}
	}
	return fmt.Errorf("not valid YAML or JSON: %s", strings.TrimPrefix(err.Error(), "yaml: "))
}

// jsonReader turns valid JSON into the nodes that YAML gives, line numbers included.
type jsonReader struct {
	decoder *json.Decoder
	source  string
	offset  int64
	line    int
}

func (r *jsonReader) node(depth int) (*yaml.Node, error) {
	if depth > maxDocumentDepth {
		return nil, fmt.Errorf("the document nests over %d levels deep; flatten it", maxDocumentDepth)
	}
	token, err := r.decoder.Token()
	if err != nil {
		return nil, err
	}
	r.line += strings.Count(r.source[r.offset:r.decoder.InputOffset()], "\n")
	r.offset = r.decoder.InputOffset()

	node := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line, Tag: "!!str", Value: fmt.Sprint(token)}
	switch token {
	case nil:
		node.Tag = "!!null"
		return node, nil
	case json.Delim('{'):
		node.Kind = yaml.MappingNode
	case json.Delim('['):
		node.Kind = yaml.SequenceNode
	default:
		return node, nil
	}
	for r.decoder.More() {
		child, err := r.node(depth + 1)
		if err != nil {
			return nil, err
		}
		node.Content = append(node.Content, child)
	}
	_, err = r.decoder.Token()
	return node, err
}

// canonicalJSON is compact, with map keys in order and no HTML escapes.
func canonicalJSON[T any](value T) string {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err) // only plain structs of this package come here
	}
	return strings.TrimSuffix(out.String(), "\n")
}
