package bake

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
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
