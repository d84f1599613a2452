package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bake"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/runner"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

// Bake bakes and publishes a snapshot, with a log that can be followed meanwhile.
func (e *Engine) Bake(ctx context.Context, into *bucket.Bucket, job bake.Job, warn func(string)) (bucket.Details, error) {
	log := e.openBakeLog(job.Entry.Name)
	defer log.Close()
	details, err := bake.Baker{Bucket: into, Images: e.images, Launcher: e.Launcher, Git: e.Git(), Warn: warn, Log: log}.Bake(ctx, job)
	if err != nil {
		_, _ = fmt.Fprintf(log, "==> failed\n")
	} else {
		collect(ctx, into, warn)
	}
	var failure *runner.Failure
	if errors.As(err, &failure) && log.file != nil {
		err = fmt.Errorf("%w\n\nThe whole output is in %s", err, log.file.Name())
	}
	return details, err
}

// collect follows every move of a name. The move has happened, so a failure is only a warning.
func collect(ctx context.Context, in *bucket.Bucket, warn func(string)) {
	if _, err := in.Collect(ctx, false); err != nil && ctx.Err() == nil {
		warn("Old versions could not be collected; the next publish or `sandboxctl gc` tries again: " + err.Error())
	}
}

// PutAlias gives the version that source names a second name, in the same bucket or another.
func (e *Engine) PutAlias(ctx context.Context, into *bucket.Bucket, entry bucket.Entry, source string, mode bucket.WriteMode, warn func(string)) error {
	location, digest, err := bucket.ParseImage(source)
	if err != nil {
		return err
	}
	from := into
	if !bucket.Same(location.URL, into.URL) {
		if from, err = e.Bucket(location.URL); err != nil {
			return err
		}
	}
	if err := into.PutAlias(ctx, entry, from, digest, mode); err != nil {
		return err
	}
	collect(ctx, into, warn)
	return nil
}

// CheckBakeable is CheckRunnable for the sandboxes that a change of a recipe may need.
func (e *Engine) CheckBakeable(ctx context.Context, recipe bake.Recipe, change bake.Change) (warning string, err error) {
	var demands []driver.Demand
	for _, step := range recipe.Steps {
		if change == bake.NewImage {
			demands = append(demands, driver.Demand{Template: recipe.StepTemplate(step), Purpose: driver.ForBake, Secrets: len(step.Secrets) > 0})
		}
	}
	for _, check := range recipe.Checks {
		if change != bake.NoChange {
			demands = append(demands, driver.Demand{Template: recipe.CheckTemplate(recipe.Template.Image), Purpose: driver.ForCheck, User: check.Command.User, Secrets: len(check.Secrets) > 0})
		}
	}
	if warning, err = e.CheckRunnable(ctx, demands...); err != nil || len(demands) == 0 {
		return warning, err
	}
	if capabilities, err := e.Capabilities(ctx); err == nil {
		return warning, capabilities.CheckPlatform(recipe.Platform)
	}
	return warning, nil
}

// Delete removes a name from a bucket, and a snapshot's bake log with it.
func (e *Engine) Delete(ctx context.Context, from *bucket.Bucket, kind bucket.Kind, name, owner string) error {
	err := from.Delete(ctx, kind, name, owner)
	if err == nil && kind == bucket.KindSnapshot {
		e.removeBakeLog(name)
	}
	return err
}

// A Result is that of a step or check.
type Result struct {
	spec.Result
	Cached bool
}

// Results reads a version's results, by the name of the step or check.
func Results(ctx context.Context, from *bucket.Bucket, details bucket.Details) (map[string]Result, error) {
	results := map[string]Result{}
	for _, named := range details.Results {
		result, err := from.Result(ctx, named.Blob)
		if err != nil {
			return nil, err
		}
		results[named.Name] = Result{Result: result, Cached: named.Cached}
	}
	return results, nil
}

// A SnapshotStatus says whether a bucket still has what was published.
type SnapshotStatus string

// The statuses. A plan repairs all but the first.
const (
	SnapshotReady SnapshotStatus = "ready"
	// SnapshotMoved means that the version is whole, but the name stands for another.
	SnapshotMoved SnapshotStatus = "moved"
	// SnapshotIncomplete means that the version, or one of its blobs, is gone.
	SnapshotIncomplete SnapshotStatus = "incomplete"
)

// An Inspection is one version of a snapshot as its bucket has it now.
type Inspection struct {
	Snapshot bucket.Snapshot
	Status   SnapshotStatus
	// Version and Details may be zero when the status is SnapshotIncomplete.
	Version bucket.Version
	Details bucket.Details
}

// InspectSnapshot looks at the version with that digest, or at the current one when
// digest is empty. It gives bucket.ErrNotFound only when the name itself is gone.
func InspectSnapshot(ctx context.Context, in *bucket.Bucket, name, digest string) (Inspection, error) {
	snapshot, err := in.Snapshot(ctx, name)
	if err != nil {
		return Inspection{}, err
	}
	found := Inspection{Snapshot: snapshot, Status: SnapshotIncomplete}
	for position, version := range snapshot.Versions {
		if digest != "" && version.Digest.String() != digest {
			continue
		}
		var intact bool
		found.Version = version
		found.Details, intact, err = in.Intact(ctx, version)
		switch {
		case intact && position == 0:
			found.Status = SnapshotReady
		case intact:
			found.Status = SnapshotMoved
		}
		break
	}
	return found, err
}
