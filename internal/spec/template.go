package spec

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
)

// A Template describes a sandbox completely. Its JSON form is the "spec" attribute,
// so a new field must be omitted when unset: otherwise every stored spec would change.
type Template struct {
	Image       string   `json:"image"`
	Command     []string `json:"command,omitempty"`
	Ready       string   `json:"ready,omitempty"`
	Interpreter []string `json:"interpreter,omitempty"`
	Env         Env      `json:"env,omitempty"`
	User        string   `json:"user,omitempty"`
	WorkingDir  string   `json:"working_dir,omitempty"`
	Limits
	ReadOnlyRoot          bool  `json:"read_only_root"`
	AllowExecute          bool  `json:"allow_execute"`
	LifetimeSeconds       int64 `json:"lifetime_seconds,omitempty"`
	StartupTimeoutSeconds int64 `json:"startup_timeout_seconds"`
	CommandTimeoutSeconds int64 `json:"command_timeout_seconds,omitempty"`
	// NetworkPolicy is nil for no network.
	NetworkPolicy *Policy            `json:"network_policy,omitempty"`
	Sidecars      map[string]Sidecar `json:"sidecars,omitempty"`
	// IsolaSnapshotName is a snapshot in Isola's own bucket, to restore over the image.
	IsolaSnapshotName string `json:"isola_snapshot_name,omitempty"`
}

// A Sidecar is a further container that shares the sandbox's localhost.
type Sidecar struct {
	Image   string   `json:"image"`
	Command []string `json:"command,omitempty"`
	Env     Env      `json:"env,omitempty"`
	Limits
}

const (
	// MainContainer names the container that is not a sidecar.
	MainContainer = "main"
	// DefaultWorkingDir is used when neither the template nor the image names one.
	DefaultWorkingDir = "/workspace"

	defaultStartupSeconds = 90
	maxSeconds            = 10 * 365 * 24 * 60 * 60
	maxSidecars           = 16
)

// ImageTemplate is the template that sets nothing but an image.
func ImageTemplate(image string) Template {
	return Template{Image: image, AllowExecute: true, StartupTimeoutSeconds: defaultStartupSeconds}
}

// Spec returns the canonical JSON, which ParseTemplate reads back unchanged.
func (t Template) Spec() string { return canonicalJSON(t) }

// UnmarshalJSON reads a spec.
func (t *Template) UnmarshalJSON(data []byte) (err error) {
	*t, err = ParseTemplate(string(data))
	return err
}

var _ json.Unmarshaler = (*Template)(nil)

// WithPolicy returns a copy with another network policy. One that allows nothing is left out.
func (t Template) WithPolicy(policy Policy) Template {
	if t.NetworkPolicy = &policy; policy.AllowsNothing() {
		t.NetworkPolicy = nil
	}
	return t
}

// WithImages returns a copy in which rewrite has been applied to every image.
func (t Template) WithImages(rewrite func(string) string) Template {
	t.Image = rewrite(t.Image)
	t.Sidecars = maps.Clone(t.Sidecars)
	for name, sidecar := range t.Sidecars {
		sidecar.Image = rewrite(sidecar.Image)
		t.Sidecars[name] = sidecar
	}
	return t
}

// A TemplatePatch is a template as users write it. A nil field is inherited.
type TemplatePatch struct {
	Extends     *string
	Image       *string
	Command     *[]string
	Ready       *string
	Interpreter *[]string
	Env         EnvPatch
	User        *string
	WorkingDir  *string
	LimitsPatch
	ReadOnlyRoot          *bool
	AllowExecute          *bool
	LifetimeSeconds       *int64
	StartupTimeoutSeconds *int64
	CommandTimeoutSeconds *int64
	NetworkPolicy         *Policy
	IsolaSnapshotName     *string
	// A nil sidecar deletes the inherited one of that name.
	Sidecars map[string]*SidecarPatch
}

// A SidecarPatch is a sidecar as users write it. A nil field is inherited.
type SidecarPatch struct {
	Image   *string
	Command *[]string
	Env     EnvPatch
	LimitsPatch
}

// Validate checks each written value alone, for when other values are not known yet.
func (p TemplatePatch) Validate() error {
	_, err := p.overlay(0)
	return err
}

// Resolve lays the patch over what it extends, and checks that the result is complete.
func (p TemplatePatch) Resolve() (Template, error) { return p.resolve(0) }

func (p TemplatePatch) resolve(depth int) (Template, error) {
	t, err := p.overlay(depth)
	if err != nil {
		return Template{}, err
	}
	var problems Problems
	if t.Image == "" {
		problems.Addf("image", "is missing; set it, or set extends to a template that has one")
	}
	if t.ReadOnlyRoot && t.WorkingDir == "/" {
		problems.Addf("working_dir", `is always writable, so "/" would undo read_only_root; choose a directory such as %q`, DefaultWorkingDir)
	}
	if len(t.Sidecars) > maxSidecars {
		problems.Addf("sidecars", "there are %d; use at most %d", len(t.Sidecars), maxSidecars)
	}
	for _, name := range slices.Sorted(maps.Keys(t.Sidecars)) {
		if t.Sidecars[name].Image == "" {
			problems.Addf("sidecars."+name+".image", "is missing; every sidecar needs an image")
		}
	}
	// A bucket would store a spec that is over a document's limits, and then never read it.
	stored, _ := json.MarshalIndent(t, "  ", "  ") // as a record holds it; it has nothing that can fail
	if _, err := decodeDocument(string(stored), new(TemplatePatch).fields()); err != nil {
		problems.Addf("", "the template is too large for a spec; move long values into files of the image")
	}
	return t, problems.Err()
}

func (p TemplatePatch) overlay(depth int) (Template, error) {
	var problems Problems
	var err error
	t := ImageTemplate("")
	if p.Extends != nil {
		var base Described
		if base, err = describeTemplate(*p.Extends, depth+1); err != nil {
			problems.Addf("extends", "%v", err)
		} else {
			t = base.Template
		}
	}
	problems.Check("image", replace(&t.Image, p.Image, nil))
	problems.Check("command", replace(&t.Command, p.Command, checkOptionalArgv))
	problems.Check("ready", replace(&t.Ready, p.Ready, CheckReady))
	problems.Check("interpreter", replace(&t.Interpreter, p.Interpreter, checkOptionalArgv))
	problems.Check("user", replace(&t.User, p.User, checkUser))
	problems.Check("working_dir", replace(&t.WorkingDir, p.WorkingDir, CheckWritablePath))
	problems.Check("read_only_root", replace(&t.ReadOnlyRoot, p.ReadOnlyRoot, nil))
	problems.Check("allow_execute", replace(&t.AllowExecute, p.AllowExecute, nil))
	problems.Check("lifetime_seconds", replace(&t.LifetimeSeconds, p.LifetimeSeconds, between(0, maxSeconds)))
	problems.Check("startup_timeout_seconds", replace(&t.StartupTimeoutSeconds, p.StartupTimeoutSeconds, between(1, maxSeconds)))
	problems.Check("command_timeout_seconds", replace(&t.CommandTimeoutSeconds, p.CommandTimeoutSeconds, between(0, maxSeconds)))
	problems.Check("isola_snapshot_name", replace(&t.IsolaSnapshotName, p.IsolaSnapshotName, checkIsolaSnapshotName))
	t.Env, err = p.Env.apply(t.Env)
	problems.Check("env", err)
	t.Limits, err = p.Apply(t.Limits)
	problems.Check("", err)
	t.Sidecars, err = overlaySidecars(t.Sidecars, p.Sidecars)
	problems.Check("sidecars", err)

	if p.NetworkPolicy != nil {
		t = t.WithPolicy(*p.NetworkPolicy)
	}
	t.Ready = unixLines(t.Ready)
	if t.WorkingDir != "" {
		t.WorkingDir = path.Clean(t.WorkingDir)
	}
	return t, problems.Err()
}

func overlaySidecars(base map[string]Sidecar, patches map[string]*SidecarPatch) (map[string]Sidecar, error) {
	var problems Problems
	merged := map[string]Sidecar{}
	maps.Copy(merged, base)
	for _, name := range slices.Sorted(maps.Keys(patches)) {
		if patches[name] == nil {
			delete(merged, name)
			continue
		}
		if name == MainContainer || !containerPattern.MatchString(name) {
			problems.Addf(name, `is not a valid sidecar name; use up to 63 lower-case letters, digits and "-", and not %q`, MainContainer)
		}
		sidecar, err := patches[name].overlay(merged[name])
		problems.Check(name, err)
		merged[name] = sidecar
	}
	return merged, problems.Err()
}

func (p SidecarPatch) overlay(s Sidecar) (Sidecar, error) {
	var problems Problems
	var err error
	problems.Check("image", replace(&s.Image, p.Image, nil))
	problems.Check("command", replace(&s.Command, p.Command, checkOptionalArgv))
	s.Env, err = p.Env.apply(s.Env)
	problems.Check("env", err)
	s.Limits, err = p.Apply(s.Limits)
	problems.Check("", err)
	return s, problems.Err()
}

// CheckReady validates a readiness script, which must fit in one argument.
func CheckReady(script string) error {
	if len(script) > maxInlineScriptBytes {
		return fmt.Errorf("is %d bytes; keep it under %d, and put longer checks in a file of the image", len(script), maxInlineScriptBytes)
	}
	return checkNoNUL(script)
}

// checkOptionalArgv allows the empty list, which clears an inherited one.
func checkOptionalArgv(argv []string) error {
	if len(argv) > 0 && argv[0] == "" {
		return errors.New("the first item is empty; make it the program to run")
	}
	for i, argument := range argv {
		if err := checkArgument(argument); err != nil {
			return fmt.Errorf("item %d %w", i+1, err)
		}
	}
	return nil
}

// Every CR before the LF goes, so that text which has been converted once stays as it is.
var windowsLineEnd = regexp.MustCompile(`\r+\n`)

func unixLines(script string) string { return windowsLineEnd.ReplaceAllLiteralString(script, "\n") }
