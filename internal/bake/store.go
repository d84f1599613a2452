package bake

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/image"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/runner"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/secret"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

// A stepStore packs, uploads and caches one step at a time, while the next runs if the driver can do that.
type stepStore struct {
	Baker
	recipe Recipe
	base   *image.Image
	keys   Keys
	fail   context.CancelCauseFunc

	// below is the step being stored, when the next may start above it. stored is the image under that.
	below  *stackedStep
	stored *image.Image
	// removals go on beside later steps: deleting files can take as long as making them.
	removals errgroup.Group

	// The rest may be used only after wait.
	storing  sync.WaitGroup
	progress bucket.Progress
	results  []bucket.NamedResult
	// anyFailed ends caching, since every later entry would list the step that failed.
	anyFailed bool
	err       error
}

// A stackedStep's channels close once the next step has started on its files, and once it is done with them.
type stackedStep struct {
	box                *runner.Box
	mounted, unmounted chan struct{}
}

func (s *stepStore) wait() error {
	s.storing.Wait()
	return s.err
}

// begin takes a stopped sandbox over, after wait.
func (s *stepStore) begin(ctx context.Context, box *runner.Box, index int, result spec.Result) {
	launcher, _ := s.Launcher() // it has started the sandbox
	stacker, stacks := launcher.Driver.(driver.Stacker)
	stacks = stacks && stacker.CanStack(ctx, box.ID())
	// No step may see files that have not been searched for another's secrets.
	var above *stackedStep
	if stacks && index+1 < len(s.recipe.Steps) && len(s.recipe.Steps[index].Secrets) == 0 {
		above = &stackedStep{box, make(chan struct{}), make(chan struct{})}
	}
	s.below, s.stored = above, s.base.WithSteps(s.Bucket, s.progress.Steps)

	s.storing.Add(1)
	s.removals.Go(func() error {
		err := s.store(ctx, box, index, result)
		if err != nil {
			s.err = runner.Blame(fmt.Sprintf("step %q", s.recipe.Steps[index].Name), err)
			s.fail(s.err)
		}
		if above != nil {
			<-above.mounted
		}
		adopted := err == nil && stacks && stacker.Adopt(ctx, box.ID(), s.base.WithSteps(s.Bucket, s.progress.Steps))
		s.storing.Done()
		if above != nil && !adopted {
			<-above.unmounted
		}
		return box.Delete(ctx)
	})
}

func (s *stepStore) store(ctx context.Context, box *runner.Box, index int, result spec.Result) error {
	finished, err := s.captureLayer(ctx, box, spec.MainContainer, s.recipe)
	if err != nil {
		return err
	}
	if finished.Result, err = s.Bucket.PutResult(ctx, result); err != nil {
		return err
	}
	s.progress.Steps = append(s.progress.Steps, finished)
	s.results = append(s.results, bucket.NamedResult{Name: s.recipe.Steps[index].Name, Blob: finished.Result, Failed: !result.Success()})
	if s.anyFailed = s.anyFailed || !result.Success(); s.anyFailed {
		return nil
	}
	return s.Bucket.CacheProgress(ctx, s.keys.Steps[index], s.progress)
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
