package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// removeTimeout is reached when a pod's node is down.
	removeTimeout = 2 * time.Minute
	// closeTimeout is within the time that Terraform gives a provider to exit.
	closeTimeout = 1500 * time.Millisecond
)

func (d *kubeDriver) Delete(ctx context.Context, id string) error {
	name, err := d.nameOf(ctx, id)
	if err != nil {
		return err
	}
	return d.remove(ctx, name)
}

// abandon removes what a failed start has made, also after an interruption, and returns the cause.
func (d *kubeDriver) abandon(ctx context.Context, name string, cause error) error {
	if !d.attachment(name).isHeld() {
		return cause // there is no anchor, or else one that ends with its first lease
	}
	if err := d.remove(context.WithoutCancel(ctx), name); err != nil {
		return errors.Join(cause, fmt.Errorf("the cluster removes %s by itself within two minutes, as it could not be removed now: %w", name, err))
	}
	return cause
}

func (d *kubeDriver) remove(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, removeTimeout, fmt.Errorf("its pod is still there after %s; check the pod's node", removeTimeout))
	defer cancel()
	d.attachment(name).dismiss(ctx)
	defer d.forget(name)
	if strings.HasPrefix(name, claimPrefix) {
		return d.removeClaim(ctx, name)
	}
	// The policy goes only after the pod, and the anchor last, so that an interruption leaves it to clean up.
	if err := d.pods.remove(ctx, name); err != nil {
		return err
	}
	if err := d.awaitGone(ctx, name, ""); err != nil {
		return err
	}
	return errors.Join(d.policies.remove(ctx, name), d.jobs.remove(ctx, name))
}

func (d *kubeDriver) removeClaim(ctx context.Context, name string) error {
	claim, err := d.claims.get(ctx, name)
	if errors.Is(err, errAbsent) {
		return nil
	} else if err != nil {
		return err
	}
	if err := d.claims.remove(ctx, name); err != nil {
		return err
	}
	var r record
	if json.Unmarshal([]byte(claim.Annotations[recordAnnotation]), &r) != nil {
		return nil //nolint:nilerr // it never got a pod
	}
	return d.awaitGone(ctx, r.Pod, r.PodUID)
}

// awaitGone also returns when uid is given, and another pod has the name.
func (d *kubeDriver) awaitGone(ctx context.Context, name string, uid types.UID) error {
	return d.followPod(ctx, name, func(pod *corev1.Pod) (bool, error) { return pod == nil || (uid != "" && pod.UID != uid), nil })
}

// Sweep has nothing to do: the cluster deletes each anchor at its deadline.
func (d *kubeDriver) Sweep(context.Context) error { return nil }

// Close deletes, without waiting, what would otherwise stay until its lease ends.
func (d *kubeDriver) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	names := d.held()
	failures := make([]error, len(names))
	var removals sync.WaitGroup
	for i, name := range names {
		removals.Go(func() {
			d.attachment(name).dismiss(ctx)
			failures[i] = d.anchor(name).remove(ctx)
		})
	}
	removals.Wait()
	return errors.Join(failures...)
}
