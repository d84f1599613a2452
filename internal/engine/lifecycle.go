package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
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

// DeleteInstance first takes the termination snapshot, as target says or else the sandbox, and keeps
// the sandbox's files when that fails. A sandbox that is gone is no error.
func (e *Engine) DeleteInstance(ctx context.Context, id string, target *driver.SnapshotTarget, warn func(string)) error {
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
		if err := e.snapshotAtTermination(ctx, box, cmp.Or(target, box.Termination), warn); err != nil {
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
