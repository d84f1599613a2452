package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bake"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver/local"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/image"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/runner"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

// An InstanceJob is a sandbox to start.
type InstanceJob struct {
	Template spec.Template
	// Pool, when set, names the warm pool to claim from in place of Template.
	Pool   string
	Labels spec.Labels
	// Termination's bucket is empty for the provider's.
	Termination  *driver.SnapshotTarget
	WaitForReady bool
	// Lasting makes the sandbox outlive this process.
	Lasting bool
}

// StartInstance starts a sandbox, or leaves nothing behind.
func (e *Engine) StartInstance(ctx context.Context, job InstanceJob) (info driver.Info, err error) {
	launcher, err := e.Launcher()
	if err != nil {
		return info, err
	}
	termination, err := e.prepareTarget(ctx, job.Termination)
	if err != nil {
		return info, err
	}
	var box *runner.Box
	if job.Pool != "" {
		box, err = e.claim(ctx, launcher, driver.Claim{Pool: job.Pool, Labels: job.Labels, Termination: termination})
	} else {
		box, err = launcher.Launch(ctx, runner.Request{Template: job.Template, Purpose: driver.ForInstance, Labels: job.Labels, Termination: termination})
	}
	if err != nil {
		return info, err
	}
	if job.WaitForReady {
		err = box.WaitReady(ctx)
	}
	if err == nil {
		info, err = box.Info(ctx)
	}
	if err == nil && job.Lasting {
		err = box.Detach(ctx)
	}
	if err != nil {
		return info, errors.Join(err, box.Delete(ctx))
	}
	return info, nil
}

// prepareTarget finds out now, rather than at the end, that the bucket cannot be
// written. What it returns means the same from any directory.
func (e *Engine) prepareTarget(ctx context.Context, target *driver.SnapshotTarget) (*driver.SnapshotTarget, error) {
	if target == nil {
		return nil, nil
	}
	into, err := e.Bucket(target.Bucket)
	if err == nil {
		err = cmp.Or(into.Prepare(ctx), checkNotBaked(ctx, into, target.Name))
	}
	if err != nil {
		return nil, fmt.Errorf("snapshot_on_termination: %w", err)
	}
	prepared := &driver.SnapshotTarget{Name: target.Name, Bucket: into.Canonical()}
	if strings.HasPrefix(prepared.Bucket, "file:") && e.config.Driver != local.Name {
		prepared.Machine, _ = os.Hostname() // with no name, any machine counts as this one
	}
	return prepared, nil
}

// belongsElsewhere reports whether a sandbox's files must go to a directory on another machine.
func belongsElsewhere(target *driver.SnapshotTarget) bool {
	here, _ := os.Hostname()
	return target != nil && target.Machine != "" && target.Machine != here
}

// checkNotBaked refuses a name that a resource would take back at its next apply.
func checkNotBaked(ctx context.Context, in *bucket.Bucket, name string) error {
	found, err := InspectSnapshot(ctx, in, name, "")
	if errors.Is(err, bucket.ErrNotFound) {
		return nil
	}
	if err == nil && (found.Snapshot.Alias || (found.Status == SnapshotReady && found.Details.Captured == "")) {
		return fmt.Errorf("%q is the name of a baked snapshot or an alias in bucket %s; choose another", name, in.URL)
	}
	return err
}

// UpdateInstance changes the labels and the termination snapshot to the job's.
func (e *Engine) UpdateInstance(ctx context.Context, id string, job InstanceJob) error {
	instance, err := e.Instance(ctx, id)
	if err != nil {
		return err
	}
	metadata := instance.Metadata
	metadata.Labels = job.Labels
	if metadata.Termination, err = e.prepareTarget(ctx, job.Termination); err != nil {
		return err
	}
	return instance.Box.SetMetadata(ctx, metadata)
}

// DeleteInstance first takes the sandbox's termination snapshot, if it has one, and keeps
// the sandbox's files when that fails. A sandbox that is gone is no error.
func (e *Engine) DeleteInstance(ctx context.Context, id string) error {
	return e.DeleteInstanceInto(ctx, id, nil)
}

// DeleteInstanceInto is DeleteInstance with target, unless that is nil, in place of the sandbox's own.
func (e *Engine) DeleteInstanceInto(ctx context.Context, id string, target *driver.SnapshotTarget) error {
	target, err := e.prepareTarget(ctx, target)
	if err != nil {
		return err
	}
	launcher, err := e.Launcher()
	if err != nil {
		return err
	}
	box, _, err := launcher.Open(ctx, id)
	if err != nil && !errors.Is(err, driver.ErrNotFound) {
		return err
	}
	if err == nil && cmp.Or(target, box.Termination) != nil {
		if err := e.snapshotAtTermination(ctx, box, cmp.Or(target, box.Termination)); err != nil {
			return fmt.Errorf("snapshot_on_termination failed, so sandbox %s and its files are kept: %w; "+
				"fix that and try again, save them elsewhere with `sandboxctl --bucket BUCKET rm --snapshot NAME %[1]s`, "+
				"or give them up with `sandboxctl rm --discard %[1]s`", id, err)
		}
		// Were the deletion cut short, the next try would find no files to save.
		if box.Termination != nil {
			box.Termination = nil
			_ = box.SetMetadata(ctx, box.Metadata) // the deletion is what matters
		}
	}
	return launcher.Driver.Delete(ctx, id)
}

// DiscardInstance deletes a sandbox with no snapshot, whatever state it is in.
func (e *Engine) DiscardInstance(ctx context.Context, id string) error {
	d, err := e.driver()
	if err != nil {
		return err
	}
	return d.Delete(ctx, id)
}

func (e *Engine) snapshotAtTermination(ctx context.Context, box *runner.Box, target *driver.SnapshotTarget) error {
	into, err := e.Bucket(target.Bucket)
	if err != nil {
		return err
	}
	platform, err := image.ParsePlatform(box.Containers[spec.MainContainer].Platform)
	if err != nil {
		return err
	}
	details, err := bake.Baker{Bucket: into, Images: e.images, Launcher: e.Launcher, Log: io.Discard}.Bake(ctx, bake.Job{
		Entry:  bucket.Entry{Name: target.Name, Description: "The files of " + box.ID() + " at its end.", Labels: box.Labels},
		Recipe: bake.Recipe{Capture: &bake.Capture{Instance: box.ID(), Stop: true}, Platform: platform, Compression: image.Zstd},
		Mode:   bucket.Replace,
	})
	if err == nil {
		_, err = e.ExportToIsola(ctx, into, details)
	}
	return err
}

// CollectSandboxes removes what dead processes left, and deletes the sandboxes that have
// expired, each after its termination snapshot. It returns the IDs of those.
func (e *Engine) CollectSandboxes(ctx context.Context, dryRun bool) (collected []string, err error) {
	d, err := e.driver()
	if err != nil {
		return nil, err
	}
	if !dryRun {
		err = d.Sweep(ctx)
	}
	instances, listErr := e.Instances(ctx, nil)
	for _, instance := range instances {
		if instance.Ended == nil || instance.ExpiresAt.IsZero() || time.Now().Before(instance.ExpiresAt) || belongsElsewhere(instance.Metadata.Termination) {
			continue
		}
		var deleteErr error
		if !dryRun {
			deleteErr = e.DeleteInstance(ctx, instance.ID)
		}
		if err = errors.Join(err, deleteErr); deleteErr == nil {
			collected = append(collected, instance.ID)
		}
	}
	return collected, errors.Join(err, listErr)
}

// ClearCache removes the driver's unpacked images.
func (e *Engine) ClearCache(ctx context.Context) error {
	d, err := e.driver()
	if err != nil {
		return err
	}
	return d.ClearCache(ctx)
}
