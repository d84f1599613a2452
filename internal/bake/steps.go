package bake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/image"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/runner"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/secret"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

// deepestHit finds the most steps that one earlier bake has finished.
func (b Baker) deepestHit(ctx context.Context, keys []string) (bucket.Progress, error) {
	for count := len(keys); count > 0; count-- {
		progress, found, err := b.Bucket.CachedProgress(ctx, keys[count-1])
		if err != nil || (found && len(progress.Steps) == count) {
			return progress, err
		}
	}
	return bucket.Progress{}, nil
}

// runSteps gives each step a sandbox of its own, restored from the layers so far, so a
// step sees the same files whether those before it ran or came from the cache.
func (b Baker) runSteps(ctx context.Context, recipe Recipe, base *image.Image, keys Keys, inputs Inputs) (progress bucket.Progress, results []bucket.NamedResult, err error) {
	if progress, err = b.deepestHit(ctx, keys.Steps); err != nil {
		return progress, nil, err
	}
	var removals errgroup.Group // deleting a step's files can take as long as making them
	defer func() { err = errors.Join(err, removals.Wait()) }()

	cacheable := true
	for i, step := range recipe.Steps {
		if i < len(progress.Steps) {
			b.logf("step %q: cached", step.Name)
			results = append(results, bucket.NamedResult{Name: step.Name, Blob: progress.Steps[i].Result, Cached: true})
			continue
		}
		b.logf("step %q", step.Name)
		box, err := b.launch(ctx, runner.Request{Template: recipe.StepTemplate(step), Image: base.WithSteps(b.Bucket, progress.Steps)}, recipe)
		if err != nil {
			return progress, nil, fmt.Errorf("step %q: %w", step.Name, err)
		}
		finished, succeeded, err := b.runStep(ctx, box, recipe, i, inputs)
		removals.Go(func() error { return box.Delete(ctx) })
		if err != nil {
			return progress, nil, runner.Blame(fmt.Sprintf("step %q", step.Name), err)
		}
		progress.Steps = append(progress.Steps, finished)
		results = append(results, bucket.NamedResult{Name: step.Name, Blob: finished.Result, Failed: !succeeded})
		// Every later entry lists this step too, so one failure ends caching.
		if cacheable = cacheable && succeeded; cacheable {
			if err := b.Bucket.CacheProgress(ctx, keys.Steps[i], progress); err != nil {
				return progress, nil, err
			}
		}
	}
	return progress, results, nil
}

func (b Baker) launch(ctx context.Context, request runner.Request, recipe Recipe) (*runner.Box, error) {
	launcher, err := b.Launcher()
	if err != nil {
		return nil, err
	}
	capabilities, err := launcher.Driver.Capabilities(ctx)
	if err = cmp.Or(err, capabilities.CheckPlatform(recipe.Platform)); err != nil {
		return nil, err
	}
	request.Purpose = driver.ForBake
	return launcher.Launch(ctx, request)
}

func (b Baker) commandOptions(recipe Recipe, secrets []string) runner.Options {
	return runner.Options{
		OutputBytes: spec.SnapshotOutputBytes, Stdout: b.Log, Stderr: b.Log,
		Secrets: recipe.Secrets.Only(secrets), Mask: secret.NewOutputMatcher(recipe.Secrets.Values()),
	}
}

func (b Baker) runStep(ctx context.Context, box *runner.Box, recipe Recipe, index int, inputs Inputs) (finished bucket.Step, succeeded bool, err error) {
	step := recipe.Steps[index]
	if err := b.checkOut(ctx, box, recipe, step, inputs); err != nil {
		return finished, false, err
	}
	if err := box.Upload(ctx, runner.Destination{}, step.Files, inputs.Steps[index]); err != nil {
		return finished, false, err
	}
	result := runner.EmptyResult()
	if !step.Command.IsEmpty() {
		outcome, err := box.Run(ctx, step.Command, b.commandOptions(recipe, step.Secrets))
		if err = cmp.Or(err, outcome.Err(fmt.Sprintf("step %q", step.Name))); err != nil {
			return finished, false, err
		}
		result = outcome.Result
	}
	// What the step left running could still be writing.
	if err := box.Stop(ctx); err != nil {
		return finished, false, err
	}
	if finished, err = b.captureLayer(ctx, box, spec.MainContainer, recipe); err != nil {
		return finished, false, err
	}
	finished.Result, err = b.Bucket.PutResult(ctx, result)
	return finished, result.Success(), err
}

func (b Baker) captureLayer(ctx context.Context, box *runner.Box, name string, recipe Recipe) (step bucket.Step, err error) {
	container, err := box.In(name)
	if err != nil {
		return step, err
	}
	step = bucket.Step{MediaType: recipe.Compression.MediaType(), FinishedAt: time.Now().UTC()}
	pack := secret.NewMatcher(recipe.Secrets.Values()).Guard(func(tar io.Writer) error { return container.Changes(ctx, tar) })
	step.Layer, err = b.Bucket.WriteBlob(ctx, func(w io.Writer) (err error) {
		step.DiffID, err = recipe.Compression.Compress(w, pack)
		return err
	})
	if err != nil {
		return step, fmt.Errorf("capturing the files: %w", box.Explain(ctx, err))
	}
	return step, nil
}

// runChecks gives each check a restore of its own, so that none depends on another.
func (b Baker) runChecks(ctx context.Context, recipe Recipe, snapshot string) ([]bucket.NamedResult, error) {
	var results []bucket.NamedResult
	for _, check := range recipe.Checks {
		subject := fmt.Sprintf("check %q", check.Name)
		b.logf("%s", subject)
		launcher, err := b.Launcher()
		if err != nil {
			return nil, err
		}
		var outcome runner.Outcome
		err = launcher.Throwaway(ctx, runner.Request{Template: recipe.CheckTemplate(snapshot), Purpose: driver.ForCheck}, func(box *runner.Box) (err error) {
			options := b.commandOptions(recipe, check.Secrets)
			options.IsCheck = true
			outcome, err = box.Run(ctx, check.Command, options)
			return cmp.Or(err, outcome.Err(subject))
		})
		if err != nil {
			return nil, runner.Blame(subject, err)
		}
		blob, err := b.Bucket.PutResult(ctx, outcome.Result)
		if err != nil {
			return nil, err
		}
		results = append(results, bucket.NamedResult{Name: check.Name, Blob: blob, Failed: !outcome.Success()})
	}
	return results, nil
}
