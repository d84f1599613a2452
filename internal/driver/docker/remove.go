package docker

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"
)

const removalPause = 20 * time.Millisecond

func (d *dockerDriver) Delete(ctx context.Context, id string) error {
	name, err := d.nameOf(ctx, id)
	if err != nil {
		return err
	}
	return d.remove(ctx, name)
}

func (d *dockerDriver) remove(ctx context.Context, name string) error {
	d.mu.Lock()
	s := d.sandboxes[name]
	delete(d.sandboxes, name)
	d.mu.Unlock()
	if s != nil {
		s.renewer.Stop()
		s.closeLinks()
	}
	found, err := d.survey(ctx, name)
	if err == nil && found[name] != nil {
		err = each(ctx, slices.Collect(maps.Keys(found[name].containers)), func(ctx context.Context, role string) error {
			return untilGone(ctx, func() error {
				_, err := d.api.ContainerRemove(ctx, containerName(name, role), client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
				return err
			})
		})
	}
	if err != nil {
		return err
	}
	volumes, err := d.api.VolumeList(ctx, client.VolumeListOptions{Filters: labelled(name)})
	for _, volume := range volumes.Items {
		err = errors.Join(err, untilGone(ctx, func() error {
			_, err := d.api.VolumeRemove(ctx, volume.Name, client.VolumeRemoveOptions{})
			return err
		}))
	}
	return err
}

// untilGone waits out a conflict, which usually means that Docker is removing the same thing.
func untilGone(ctx context.Context, remove func() error) error {
	for giveUp := time.Now().Add(answerTimeout); ; time.Sleep(removalPause) {
		switch err := remove(); {
		case errdefs.IsNotFound(err):
			return nil
		case !errdefs.IsConflict(err) || ctx.Err() != nil || time.Now().After(giveUp):
			return err
		}
	}
}
