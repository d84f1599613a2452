package spec

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

const noClusterValues = "a template reads nothing from a cluster; write the value under env, or give a secret to a command in secrets_wo"

type manifestVariable struct {
	field       string
	name, value *string
}

func (v *manifestVariable) read(d *decoder, field string, node *yaml.Node) {
	v.field = field
	object(fields{"name": text(&v.name), "value": text(&v.value), "valueFrom": refused(noClusterValues)})(d, field, node)
}

// An expander fills in $(NAME) as the kubelet does: from the container's own env, never the image's.
type expander struct {
	env Env
	// added counts the bytes filled in, since variables that repeat each other grow exponentially.
	added int
}

// define takes variables in order, so that each sees those before it.
func (x *expander) define(d *decoder, variables []manifestVariable) EnvPatch {
	x.env = Env{}
	patch := EnvPatch{}
	for _, v := range variables {
		name, value := valueOf(v.name), x.expand(d, v.field+".value", valueOf(v.value))
		d.check(v.field, Env{name: value}.Validate())
		if name == "PATH" && pathReference.MatchString(value) {
			d.reject(v.field+".value", "has $PATH, which Kubernetes keeps as text and a template fills in; write the directories out")
		}
		x.env[name], patch[name] = value, &value
	}
	return patch
}

func (x *expander) expandAll(d *decoder, field string, argv []string) []string {
	expanded := make([]string, len(argv))
	for i, argument := range argv {
		expanded[i] = x.expand(d, field, argument)
		if err := checkArgument(expanded[i]); err != nil {
			d.check(field, fmt.Errorf("item %d %w", i+1, err))
		}
	}
	return expanded
}

// expand turns $$ into $, and leaves a reference to an unknown name as it is.
func (x *expander) expand(d *decoder, field, s string) string {
	var out strings.Builder
	lastClose := strings.LastIndexByte(s, ')')
	for i := 0; i < len(s) && x.added <= MaxDocumentBytes; i++ {
		switch {
		case strings.HasPrefix(s[i:], "$$"):
			out.WriteByte('$')
			i++
		case strings.HasPrefix(s[i:], "$(") && i < lastClose:
			end := i + strings.IndexByte(s[i:], ')')
			value, known := x.env[s[i+2:end]]
			if !known {
				value = s[i : end+1]
			}
			if x.added += len(value); x.added > MaxDocumentBytes {
				d.reject(field, "its references expand to over 1 MiB; use fewer")
				return ""
			}
			out.WriteString(value)
			i = end
		default:
			out.WriteByte(s[i])
		}
	}
	if x.added > MaxDocumentBytes {
		return s // already rejected
	}
	return out.String()
}
