package bake

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/image"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/source"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

// Keys are hashes of the JSON of the types below. Changing that JSON makes every user
// bake again, so a new field must be omitted when unset. A test pins the results.
const keyFormat = "sandbox-key-1"

type rootKey struct {
	Platform    string            `json:"platform"`
	Base        string            `json:"base"`
	Triggers    map[string]string `json:"triggers,omitempty"`
	Compression image.Compression `json:"compression,omitempty"`
}

type commandKey struct {
	Argv           []string `json:"argv,omitempty"`
	Script         string   `json:"script,omitempty"`
	Env            spec.Env `json:"env,omitempty"`
	Cwd            string   `json:"cwd,omitempty"`
	User           string   `json:"user,omitempty"`
	Stdin          string   `json:"stdin,omitempty"`
	Secrets        []string `json:"secrets,omitempty"`
	MaxOutputBytes int64    `json:"max_output_bytes"`
}

// stepKey needs nothing of the base's own settings, which its digest stands for.
type stepKey struct {
	Previous   string            `json:"previous"`
	Triggers   map[string]string `json:"triggers,omitempty"`
	WorkingDir string            `json:"working_dir,omitempty"`
	Files      source.Hashes     `json:"files,omitempty"`
	Inline     map[string]string `json:"inline,omitempty"`
	Git        *gitKey           `json:"git,omitempty"`
	Command    commandKey        `json:"command"`
	// Timeout is set only where running into it would leave a layer rather than fail the bake.
	Timeout *int64 `json:"timeout,omitempty"`
}

// gitKey has the URL and ref as well as the commit, since .git records them.
type gitKey struct {
	URL    string `json:"url"`
	Ref    string `json:"ref,omitempty"`
	Path   string `json:"path"`
	Depth  int    `json:"depth,omitempty"`
	Commit string `json:"commit"`
}

// refKey changes when a git ref must be resolved again.
type refKey struct {
	URL      string               `json:"url"`
	Ref      string               `json:"ref"`
	Triggers [2]map[string]string `json:"triggers"`
}

type imageKey struct {
	Last string   `json:"last"`
	Env  []string `json:"env,omitempty"`
}

type checksKey struct {
	Template string       `json:"template"`
	Names    []string     `json:"names"`
	Commands []commandKey `json:"commands"`
	Timeouts []*int64     `json:"timeouts"`
}

func hashOf[T rootKey | stepKey | refKey | imageKey | checksKey](key T) string {
	encoded, err := json.Marshal(key)
	if err != nil {
		panic(err) // these types always encode
	}
	return fmt.Sprintf("%x", sha256.Sum256(append([]byte(keyFormat+"\n"), encoded...)))
}

func keyOf(command spec.Command, secrets []string, t spec.Template) commandKey {
	invocation := command.Invocation(t.Interpreter)
	return commandKey{
		Argv: invocation.Argv, Script: invocation.Script, Env: t.Env.With(command.Env), Cwd: command.Cwd,
		User: cmp.Or(command.User, t.User), Stdin: command.Stdin, Secrets: slices.Sorted(slices.Values(secrets)),
		MaxOutputBytes: *cmp.Or(command.MaxOutputBytes, new(int64(spec.SnapshotOutputBytes))),
	}
}

func (r Recipe) refKey(step Step) string {
	return hashOf(refKey{URL: step.Git.URL, Ref: step.Git.Ref, Triggers: [2]map[string]string{r.Triggers, step.Triggers}})
}

// Keys names what a recipe makes. What rests on something unknown is empty.
type Keys struct {
	bucket.Fingerprint
	Steps []string
}

// BaseKey changes when the base's tag must be resolved again.
func (r Recipe) BaseKey() string {
	base := r.Template.Image
	if r.Capture != nil {
		base = r.Capture.Instance + "/" + cmp.Or(r.Capture.Container, spec.MainContainer)
	}
	return hashOf(rootKey{Platform: r.Platform.String(), Base: base, Triggers: r.Triggers})
}

// Keys does no I/O. An empty baseDigest is one that is not known yet.
func (r Recipe) Keys(baseDigest string, inputs Inputs) Keys {
	keys := Keys{Steps: make([]string, len(r.Steps))}
	keys.Base, keys.Checks = r.BaseKey(), r.checksKey()
	if baseDigest == "" {
		return keys
	}
	previous := hashOf(rootKey{Platform: r.Platform.String(), Base: baseDigest, Triggers: r.Triggers, Compression: r.Compression})
	for i, step := range r.Steps {
		if len(inputs.Steps[i]) < len(step.Files.Local) {
			return keys
		}
		var checkout *gitKey
		if step.Git != nil {
			checkout = &gitKey{URL: step.Git.URL, Ref: step.Git.Ref, Path: step.Git.Path, Depth: step.Git.Depth, Commit: inputs.Commits[r.refKey(step)]}
			if checkout.Commit == "" {
				return keys
			}
		}
		t := r.StepTemplate(step)
		var timeout *int64
		if step.Command.AllowFailure {
			timeout = step.Command.TimeoutSeconds
		}
		previous = hashOf(stepKey{
			Previous: previous, Git: checkout, Triggers: step.Triggers, WorkingDir: t.WorkingDir,
			Files: inputs.Steps[i], Inline: step.Files.Inline, Command: keyOf(step.Command, step.Secrets, t),
			Timeout: timeout,
		})
		keys.Steps[i] = previous
	}
	keys.Image = hashOf(imageKey{Last: previous, Env: r.imageEnv([]string{"PATH=$PATH"})})
	return keys
}

func (r Recipe) checksKey() string {
	if len(r.Checks) == 0 {
		return ""
	}
	key := checksKey{Template: r.CheckTemplate("").Spec()}
	for _, check := range r.Checks {
		key.Names = append(key.Names, check.Name)
		key.Commands = append(key.Commands, keyOf(check.Command, check.Secrets, r.Template))
		key.Timeouts = append(key.Timeouts, check.Command.TimeoutSeconds)
	}
	return hashOf(key)
}

// StepKeys maps each step's name to its key.
func (r Recipe) StepKeys(keys Keys) map[string]string {
	byName := map[string]string{}
	for i, step := range r.Steps {
		byName[step.Name] = keys.Steps[i]
	}
	return byName
}
