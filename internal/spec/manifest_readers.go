package spec

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

func newDecoder() *decoder { return &decoder{lines: map[string]int{}} }

// reject records a problem on the line of field, or of its nearest parent.
func (d *decoder) reject(field, format string, args ...any) {
	d.fail(field, &yaml.Node{Line: d.lineOf(field)}, format, args...)
}

// check rejects field for each problem in err.
func (d *decoder) check(field string, err error) {
	var problems Problems
	problems.Check("", err)
	for _, p := range problems {
		d.reject(field, "%s", p.Message)
	}
}

func valueOf[T any](written *T) (value T) {
	if written != nil {
		value = *written
	}
	return value
}

// ignored accepts a field that only informs.
func ignored(*decoder, string, *yaml.Node) {}

// refused rejects a field unless it is empty, which Kubernetes takes as unset.
func refused(causeAndFix string) reader {
	return func(d *decoder, field string, node *yaml.Node) {
		if len(node.Content) > 0 || (node.Kind == yaml.ScalarNode && node.Value != "") {
			d.reject(field, "cannot be honoured: %s", causeAndFix)
		}
	}
}

func allRefused(causeAndFix string, keys ...string) fields {
	known := fields{}
	for _, key := range keys {
		known[key] = refused(causeAndFix)
	}
	return known
}

// only accepts the values that say what a sandbox does anyway.
func only(cause string, accepted ...string) reader {
	return checked(new(*string), text, func(value string) error {
		if value == "" || slices.Contains(accepted, value) {
			return nil
		}
		return fmt.Errorf("%.80q cannot be honoured: %s; write %s, or remove it", value, cause, strings.Join(accepted, " or "))
	})
}

func onlyBoolean(cause string, accepted bool) reader {
	return checked(new(*bool), boolean, func(value bool) error {
		if value == accepted {
			return nil
		}
		return fmt.Errorf("%t cannot be honoured: %s; write %t, or remove it", value, cause, accepted)
	})
}

func onlyFalse(cause string) reader { return onlyBoolean(cause, false) }

// checked reads a value and validates it.
func checked[T any](target **T, read func(**T) reader, check func(T) error) reader {
	return func(d *decoder, field string, node *yaml.Node) {
		*target = nil
		if read(target)(d, field, node); *target != nil {
			d.check(field, check(**target))
		}
	}
}

// listOf reads a list of maps, whose paths are written field[0].
func listOf[T any](target *[]T, read func(*T, *decoder, string, *yaml.Node)) reader {
	return func(d *decoder, field string, node *yaml.Node) {
		if node.Kind != yaml.SequenceNode {
			d.fail(field, node, `must be a list; start each item with "- "`)
			return
		}
		for i := 0; i < len(node.Content) && d.visited <= maxDocumentValues; i++ {
			var item T
			name := fmt.Sprintf("%s[%d]", field, i)
			d.lines[name] = node.Content[i].Line
			read(&item, d, name, d.follow(node.Content[i]))
			*target = append(*target, item)
		}
	}
}
