package spec

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sandbox-iac/terraform-provider-sandbox/templates"
)

const maxExtendsDepth = 8

// Described is a template together with the description that its document gave.
type Described struct {
	Template    Template
	Description string
}

// IsBuiltin reports whether name is taken by a built-in template.
func IsBuiltin(name string) bool {
	_, found := templates.Lookup(name)
	return found
}

// CheckNotBuiltin refuses to publish a template under a built-in's name.
func CheckNotBuiltin(name string) error {
	if IsBuiltin(name) {
		return fmt.Errorf("%q is a built-in template; choose another name, such as %q, and set extends = %q", name, "my-"+name, name)
	}
	return nil
}

// ParseTemplate reads a built-in's name, a YAML or JSON document, a SandboxTemplate manifest, or a spec.
func ParseTemplate(value string) (Template, error) {
	described, err := DescribeTemplate(value)
	return described.Template, err
}

// DescribeTemplate is ParseTemplate that also keeps the description.
func DescribeTemplate(value string) (Described, error) { return describeTemplate(value, 0) }

func describeTemplate(value string, depth int) (Described, error) {
	if depth > maxExtendsDepth {
		return Described{}, fmt.Errorf("templates extend each other over %d levels deep; extend a spec instead", maxExtendsDepth)
	}
	document, found := templates.Lookup(strings.TrimSpace(value))
	if !found {
		if document, found = asDocument(value); !found {
			return Described{}, unknownTemplate(value)
		}
	}

	root, err := parseDocument(document)
	if err != nil {
		return Described{}, err
	}
	if isManifest(root) {
		template, err := readManifest(root)
		return Described{Template: template}, err
	}

	var written templateDocument
	d := newDecoder()
	object(written.fields())(d, "", root)
	if err := d.problems.Err(); err != nil {
		return Described{}, err
	}
	template, err := written.patch.resolve(depth)
	if err != nil {
		return Described{}, d.locate(err)
	}
	return Described{Template: template, Description: valueOf(written.description)}, nil
}

func unknownTemplate(value string) error {
	switch {
	case strings.TrimSpace(value) == "":
		return errors.New("is empty; give a built-in's name, a YAML or JSON document, or a spec")
	case len(value) > 256:
		return errors.New("is neither a built-in's name nor a YAML or JSON document")
	case checkNotFileName(value) != nil:
		return checkNotFileName(value)
	case strings.ContainsAny(value, ":/"):
		return fmt.Errorf("%q looks like an image; set image = %q instead", value, value)
	}
	return fmt.Errorf("%q is not a built-in template; %s (a template in a bucket is passed as data.sandbox_template.NAME.spec)",
		value, Suggest(value, templates.Names()))
}

// A templateDocument may also say what it is. Only a built-in's description is used.
type templateDocument struct {
	patch             TemplatePatch
	name, description *string
	labels            map[string]*string
}

func (w *templateDocument) fields() fields {
	return w.patch.fields().and(fields{
		"name":        text(&w.name),
		"description": text(&w.description),
		"labels":      dictionary(&w.labels, text),
	})
}

func (p *TemplatePatch) fields() fields {
	return p.LimitsPatch.fields().and(fields{
		"extends":                 text(&p.Extends),
		"image":                   text(&p.Image),
		"command":                 textList(&p.Command),
		"ready":                   text(&p.Ready),
		"interpreter":             textList(&p.Interpreter),
		"env":                     dictionary(&p.Env, text),
		"user":                    text(&p.User),
		"working_dir":             text(&p.WorkingDir),
		"read_only_root":          boolean(&p.ReadOnlyRoot),
		"allow_execute":           boolean(&p.AllowExecute),
		"lifetime_seconds":        integer(&p.LifetimeSeconds),
		"startup_timeout_seconds": integer(&p.StartupTimeoutSeconds),
		"command_timeout_seconds": integer(&p.CommandTimeoutSeconds),
		"network_policy":          policy(&p.NetworkPolicy),
		"isola_snapshot_name":     text(&p.IsolaSnapshotName),
		"sidecars":                dictionary(&p.Sidecars, sidecar),
	})
}

func (p *SidecarPatch) fields() fields {
	return p.LimitsPatch.fields().and(fields{
		"image":   text(&p.Image),
		"command": textList(&p.Command),
		"env":     dictionary(&p.Env, text),
	})
}

func sidecar(target **SidecarPatch) reader {
	return func(d *decoder, field string, node *yaml.Node) {
		*target = &SidecarPatch{}
		object((*target).fields())(d, field, node)
	}
}
