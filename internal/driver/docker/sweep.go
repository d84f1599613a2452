package docker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver/resident"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/scratch"
)

// Sweep has little to do, as agents end their containers and Docker removes those. That leaves
// the durable ones, and any that a dying process had created and not yet started.
func (d *dockerDriver) Sweep(ctx context.Context) error {
	m, err := d.daemon(ctx)
	if err != nil {
		return err
	}
	// Before the survey, so that nothing in that looks older than it was.
	now, err := d.daemonTime(ctx)
	if err != nil {
		return err
	}
	found, err := d.survey(ctx, "")
	if err != nil {
		return err
	}
	for name, r := range found {
		abandoned, sweepErr := d.isAbandoned(ctx, m, name, r, now)
		if abandoned {
			sweepErr = d.remove(ctx, name)
		}
		if sweepErr != nil {
			err = errors.Join(err, fmt.Errorf("sandbox %s: %w", m.idOf(name), sweepErr))
		}
	}
	return errors.Join(err, d.sweepVolumes(ctx), scratch.Sweep(d.images.spoolDir(), (*scratch.Dir).Remove))
}

func (d *dockerDriver) isAbandoned(ctx context.Context, m *daemon, name string, found *remains, now time.Time) (bool, error) {
	if found.anyRunning() {
		return false, nil
	}
	if gateway := found.containers[gatewayRole]; gateway.State == container.StateCreated {
		return now.Sub(time.Unix(gateway.Created, 0)) > resident.Lease, nil
	}
	s, err := d.adopt(m.idOf(name), name, found)
	if err != nil {
		return false, err
	}
	r, err := s.load(ctx, found)
	if errors.Is(err, driver.ErrNotFound) {
		return true, nil
	}
	return err == nil && (!r.Detached || (r.hasExpired() && !r.keepsFiles())), err
}

// sweepVolumes removes those whose containers someone has removed without them.
func (d *dockerDriver) sweepVolumes(ctx context.Context) error {
	unused, err := d.api.VolumeList(ctx, client.VolumeListOptions{Filters: labelled("").Add("dangling", "true")})
	wanted := map[string]bool{}
	for _, volume := range unused.Items {
		wanted[volume.Labels[sandboxLabel]] = wanted[volume.Labels[sandboxLabel]] || volume.Labels[recordLabel] != ""
	}
	for _, volume := range unused.Items {
		if wanted[volume.Labels[sandboxLabel]] {
			continue
		}
		if _, removeErr := d.api.VolumeRemove(ctx, volume.Name, client.VolumeRemoveOptions{}); !errdefs.IsNotFound(removeErr) && !errdefs.IsConflict(removeErr) {
			err = errors.Join(err, removeErr)
		}
	}
	return err
}
