package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bake"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver/local"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/image"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/runner"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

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

func (e *Engine) snapshotAtTermination(ctx context.Context, box *runner.Box, target *driver.SnapshotTarget, warn func(string)) error {
	into, err := e.Bucket(target.Bucket)
	if err != nil {
		return err
	}
	platform, err := image.ParsePlatform(box.Containers[spec.MainContainer].Platform)
	if err != nil {
		return err
	}
	details, err := e.bakeAndCollect(ctx, into, bake.Job{
		Entry:  bucket.Entry{Name: target.Name, Description: "The files of " + box.ID() + " at its end.", Labels: box.Labels},
		Recipe: bake.Recipe{Capture: &bake.Capture{Instance: box.ID(), Stop: true}, Platform: platform, Compression: image.Zstd},
		Mode:   bucket.Replace,
	}, io.Discard, warn)
	if err == nil {
		_, err = e.ExportToIsola(ctx, into, details)
	}
	return err
}
