package bake

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/runner"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/source/git"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

// Recall takes the template of a capturing recipe from the last version, and reports
// whether that version's capture still stands.
func (r *Recipe) Recall(last Summary) bool {
	captured, err := spec.ParseTemplate(last.Captured)
	if err != nil || r.PinnedBase(last) == "" {
		return false
	}
	r.Template = captured
	return true
}

func (r Recipe) pins(inputs Inputs) (pins bucket.Pins) {
	if len(inputs.Commits) > 0 {
		pins.Commits = inputs.Commits
	}
	if r.Capture != nil {
		pins.Captured = r.Template.Spec()
	}
	return pins
}

// capture stores a container's files as an image, returns its digest, and gives the recipe its template.
func (b Baker) capture(ctx context.Context, recipe *Recipe) (digest string, err error) {
	b.logf("capturing %s", recipe.Capture.Instance)
	launcher, err := b.Launcher()
	if err != nil {
		return "", err
	}
	box, _, err := launcher.Open(ctx, recipe.Capture.Instance)
	if err != nil {
		return "", err
	}
	name := cmp.Or(recipe.Capture.Container, spec.MainContainer)
	if _, err := box.In(name); err != nil {
		return "", err
	}
	base, err := b.Images.LoadText(ctx, box.Containers[name].Image, recipe.Platform)
	if err == nil {
		base, _, err = base.CopyTo(ctx, b.Bucket)
	}
	if err != nil {
		return "", fmt.Errorf("copying the image that the sandbox was started from: %w", err)
	}
	// As late as can be: while the sandbox runs, its files can still be copied out by hand.
	if recipe.Capture.Stop {
		if err := box.Stop(ctx); err != nil {
			return "", err
		}
	}
	changes, err := b.captureLayer(ctx, box, name, *recipe)
	if err != nil {
		return "", err
	}
	recipe.Template = box.Template
	recipe.Template.IsolaSnapshotName = "" // its files are among the changes
	if sidecar, ok := box.Template.Sidecars[name]; ok {
		recipe.Template = spec.ImageTemplate(sidecar.Image)
		recipe.Template.Command, recipe.Template.Env, recipe.Template.Limits = sidecar.Command, sidecar.Env, sidecar.Limits
	}
	manifest, _, err := base.WithSteps(b.Bucket, []bucket.Step{changes}).Store(ctx, b.Bucket)
	return manifest.Digest.String(), err
}

func (r Recipe) credentials(step Step) git.Credentials {
	value := func(key string) string { return cmp.Or(r.Secrets.Env[key], r.Secrets.Files[key]) }
	return git.Credentials{Token: value(step.Git.TokenSecret), SSHKey: value(step.Git.SSHKeySecret), KnownHosts: step.Git.KnownHosts}
}

// resolveRefs adds to inputs the commit of each git step that has none pinned.
func (b Baker) resolveRefs(ctx context.Context, recipe Recipe, inputs Inputs) (err error) {
	for _, step := range recipe.Steps {
		if step.Git == nil || inputs.Commits[recipe.refKey(step)] != "" {
			continue
		}
		if inputs.Commits[recipe.refKey(step)], err = git.Resolve(ctx, step.Git.Checkout, recipe.credentials(step)); err != nil {
			return fmt.Errorf("step %q: %w", step.Name, err)
		}
	}
	return nil
}

func (b Baker) checkOut(ctx context.Context, box *runner.Box, recipe Recipe, step Step, inputs Inputs) error {
	if step.Git == nil {
		return nil
	}
	made, err := b.Git.CheckOut(ctx, box, runner.CheckoutJob{
		Checkout: step.Git.Checkout, Credentials: recipe.credentials(step), Commit: inputs.Commits[recipe.refKey(step)],
		Force: true, // what is there came from the base or an earlier step, which keep it
	})
	for _, omission := range made.Omissions {
		b.Warn(fmt.Sprintf("Step %q: %s", step.Name, omission))
	}
	return err
}
