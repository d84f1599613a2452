package spec

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// maxDocumentValues bounds what anchors can expand a small document to.
	maxDocumentValues = 100_000
	// maxKeyBytes is YAML's own limit on a plain key. A key is repeated in the path of all below it.
	maxKeyBytes = 1024
	maxProblems = 20
)

// A decoder walks a document. Scalars are taken as written, so 3.10 stays 3.10.
type decoder struct {
	problems Problems
	lines    map[string]int
	visited  int
}

// A reader stores the value at field, which is never null, or records why it cannot.
type reader func(d *decoder, field string, node *yaml.Node)

// fields maps a mapping's keys to their readers.
type fields map[string]reader

func (f fields) and(more fields) fields {
	maps.Copy(f, more)
	return f
}

// decodeDocument fills in fields. The decoder it returns can give later problems their lines.
func decodeDocument(document string, known fields) (*decoder, error) {
	root, err := parseDocument(document)
	if err != nil {
		return nil, err
	}
	d := newDecoder()
	object(known)(d, "", root)
	return d, d.problems.Err()
}

// locate adds to each problem in err the line of its field, or of the nearest parent.
func (d *decoder) locate(err error) error {
	var problems Problems
	problems.Check("", err)
	problems = problems[:min(len(problems), maxProblems)]
	for i, p := range problems {
		problems[i].Line = d.lineOf(p.Field)
	}
	return problems.Err()
}

func (d *decoder) lineOf(field string) int {
	for d.lines[field] == 0 && strings.Contains(field, ".") {
		field = field[:strings.LastIndex(field, ".")]
	}
	return d.lines[field]
}

func (d *decoder) fail(field string, node *yaml.Node, format string, args ...any) {
	if len(d.problems) < maxProblems {
		d.problems = append(d.problems, Problem{Field: field, Line: node.Line, Message: fmt.Sprintf(format, args...)})
	}
}

// follow resolves an alias. Past the budget every value reads as null, which ends the walk.
func (d *decoder) follow(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	before := d.visited
	d.visited += 1 + len(node.Value)/64
	if d.visited <= maxDocumentValues {
		return node
	}
	if before <= maxDocumentValues {
		d.fail("", node, "the document has over %d keys and values once its aliases are expanded; use fewer", maxDocumentValues)
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

type entry struct{ key, value *yaml.Node }

// entries lists a mapping, with "<<" merges filled in behind its own keys.
func (d *decoder) entries(field string, node *yaml.Node, depth int) []entry {
	if node.Kind != yaml.MappingNode || depth > maxDocumentDepth {
		d.fail(field, node, `must be a map of "key: value" lines`)
		return nil
	}
	var own, merged []entry
	seen := map[string]int{}
	for i := 0; i+1 < len(node.Content) && d.visited <= maxDocumentValues; i += 2 {
		key, value := d.follow(node.Content[i]), d.follow(node.Content[i+1])
		switch first, repeated := seen[key.Value]; {
		case key.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			for _, source := range value.Content {
				merged = append(merged, d.entries(field, d.follow(source), depth+1)...)
			}
		case key.ShortTag() == "!!merge":
			merged = append(merged, d.entries(field, value, depth+1)...)
		case len(key.Value) > maxKeyBytes:
			d.fail(field, key, "the key %.40q… is over %d bytes; shorten it", key.Value, maxKeyBytes)
		case repeated:
			d.fail(JoinField(field, key.Value), key, "is already set on line %d; remove one of the two", first)
		default:
			seen[key.Value] = key.Line
			own = append(own, entry{key, value})
		}
	}
	for _, e := range merged {
		if _, shadowed := seen[e.key.Value]; !shadowed {
			seen[e.key.Value] = e.key.Line
			own = append(own, e)
		}
	}
	for _, e := range own {
		d.lines[JoinField(field, e.key.Value)] = e.key.Line
	}
	return own
}

// object reads a mapping with fixed keys. Keys that start with "x-" are free, to hold anchors.
func object(known fields) reader {
	return func(d *decoder, field string, node *yaml.Node) {
		for _, e := range d.entries(field, node, 0) {
			name := JoinField(field, e.key.Value)
			read, ok := known[e.key.Value]
			switch {
			case strings.HasPrefix(e.key.Value, "x-") || e.key.Value == "$schema":
			case len(d.problems) >= maxProblems:
				return
			case !ok:
				d.fail(name, e.key, "is not a known setting; %s", Suggest(e.key.Value, slices.Sorted(maps.Keys(known))))
			case !isNull(e.value):
				read(d, name, e.value)
			}
		}
	}
}

// dictionary reads a mapping with free keys. A null value is kept as nil.
func dictionary[M ~map[string]*T, T any](target *M, element func(**T) reader) reader {
	return func(d *decoder, field string, node *yaml.Node) {
		*target = M{}
		for _, e := range d.entries(field, node, 0) {
			var value *T
			if !isNull(e.value) {
				element(&value)(d, JoinField(field, e.key.Value), e.value)
			}
			(*target)[e.key.Value] = value
		}
	}
}

func scalar[T any](target **T, want string, parse func(string) (T, error)) reader {
	return func(d *decoder, field string, node *yaml.Node) {
		value, err := parse(node.Value)
		if node.Kind != yaml.ScalarNode || err != nil {
			d.fail(field, node, "must be %s", want)
			return
		}
		*target = &value
	}
}

func text(target **string) reader {
	return scalar(target, "one value, not a list or a map; put it in quotes", func(s string) (string, error) { return s, nil })
}

func integer(target **int64) reader {
	return scalar(target, "a whole number with no unit, such as 60", parseInteger)
}

func parseInteger(text string) (int64, error) {
	return strconv.ParseInt(strings.TrimSuffix(text, ".0"), 10, 64) // as some JSON writers spell it
}

func boolean(target **bool) reader {
	return scalar(target, "true or false", func(s string) (bool, error) {
		switch strings.ToLower(s) {
		case "true", "yes", "on":
			return true, nil
		case "false", "no", "off":
			return false, nil
		}
		return false, strconv.ErrSyntax
	})
}

func textList(target **[]string) reader {
	return func(d *decoder, field string, node *yaml.Node) {
		if node.Kind != yaml.SequenceNode {
			d.fail(field, node, `must be a list, such as ["a", "b"]`)
			return
		}
		list := make([]string, 0, len(node.Content))
		for _, item := range node.Content {
			if item = d.follow(item); item.Kind != yaml.ScalarNode || isNull(item) {
				d.fail(field, item, "every item must be one value; put it in quotes")
				return
			}
			list = append(list, item.Value)
		}
		*target = &list
	}
}
