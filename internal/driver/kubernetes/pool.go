package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	sandboxv1 "sigs.k8s.io/agent-sandbox/api/v1beta1"
	extensionsv1 "sigs.k8s.io/agent-sandbox/extensions/api/v1beta1"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
)

const (
	poolPause = 500 * time.Millisecond
	// noControllerAfter is how long the controller has to take notice of something new.
	noControllerAfter = time.Minute
)

var errNoController = errors.New("nothing in the cluster has answered; check that Agent Sandbox's controller runs, with --extensions")

func (d *kubeDriver) PoolID(ctx context.Context, name string) (string, error) {
	host, err := d.hostID(ctx)
	return host + "/" + name, err
}

func (d *kubeDriver) poolNameOf(ctx context.Context, id string) (string, error) {
	host, name, _ := strings.Cut(id, "/")
	return name, d.checkHost(ctx, "warm pool "+id, host)
}

func poolSpec(pool driver.Pool, version string) extensionsv1.SandboxWarmPoolSpec {
	return extensionsv1.SandboxWarmPoolSpec{
		Replicas: new(int32(pool.Replicas)), TemplateRef: extensionsv1.SandboxTemplateRef{Name: version},
		UpdateStrategy: &extensionsv1.SandboxWarmPoolUpdateStrategy{Type: extensionsv1.RecreateSandboxWarmPoolUpdateStrategyType},
	}
}

func (d *kubeDriver) CreatePool(ctx context.Context, pool driver.Pool, config driver.Config) (driver.PoolInfo, error) {
	if _, err := d.pools.get(ctx, pool.Name); err == nil {
		return driver.PoolInfo{}, driver.ErrPoolExists
	} else if !errors.Is(err, errAbsent) {
		return driver.PoolInfo{}, err
	}
	version, err := d.putVersion(ctx, pool, config)
	if err != nil {
		return driver.PoolInfo{}, err
	}
	_, err = d.pools.create(ctx, &extensionsv1.SandboxWarmPool{
		TypeMeta:   metav1.TypeMeta{APIVersion: extensionsv1.GroupVersion.String(), Kind: "SandboxWarmPool"},
		ObjectMeta: d.metadata(pool.Name), Spec: poolSpec(pool, version),
	})
	if statusOf(err) == http.StatusConflict {
		return driver.PoolInfo{}, driver.ErrPoolExists
	} else if err == nil {
		err = d.awaitPool(ctx, pool, version, config)
	}
	if err != nil {
		return driver.PoolInfo{}, errors.Join(err, d.removePool(context.WithoutCancel(ctx), pool.Name))
	}
	return d.inspectPool(ctx, pool.Name)
}

func (d *kubeDriver) UpdatePool(ctx context.Context, pool driver.Pool, config driver.Config) (driver.PoolInfo, error) {
	last, err := d.pools.get(ctx, pool.Name)
	if err != nil {
		return driver.PoolInfo{}, err
	}
	version, err := d.putVersion(ctx, pool, config)
	if err != nil {
		return driver.PoolInfo{}, err
	}
	if _, err = d.pools.patch(ctx, pool.Name, at(poolSpec(pool, version), "spec")); err == nil {
		err = d.awaitPool(ctx, pool, version, config)
	}
	if err != nil {
		ctx := context.WithoutCancel(ctx)
		if _, backErr := d.pools.patch(ctx, pool.Name, at(last.Spec, "spec")); backErr != nil {
			return driver.PoolInfo{}, errors.Join(err, backErr)
		}
		return driver.PoolInfo{}, errors.Join(fmt.Errorf("the pool is back at its last version: %w", err), d.retireVersions(ctx, pool.Name, last.Spec.TemplateRef.Name))
	}
	if err := d.retireVersions(ctx, pool.Name, version); err != nil {
		return driver.PoolInfo{}, err
	}
	return d.inspectPool(ctx, pool.Name)
}

// A census counts a pool's unclaimed sandboxes. The pool's own status counts every version alike.
type census struct {
	ready, stale int
	waiting      []sandboxv1.Sandbox
}

func (d *kubeDriver) takeCensus(ctx context.Context, pool, version string) (c census, err error) {
	// The labels that we give a pod are not on its Sandbox.
	unclaimed, err := d.sandboxes.list(ctx, filter{labels: sandboxv1.SandboxWarmPoolLabel})
	for _, sandbox := range unclaimed {
		switch owner := metav1.GetControllerOf(&sandbox); {
		case owner == nil || owner.Kind != "SandboxWarmPool" || owner.Name != pool || sandbox.DeletionTimestamp != nil:
		case sandbox.Spec.PodTemplate.ObjectMeta.Labels[nameLabel] != version:
			c.stale++
		case meta.IsStatusConditionTrue(sandbox.Status.Conditions, string(sandboxv1.SandboxConditionReady)):
			c.ready++
		default:
			c.waiting = append(c.waiting, sandbox)
		}
	}
	return c, err
}

func (d *kubeDriver) awaitPool(ctx context.Context, pool driver.Pool, version string, config driver.Config) error {
	limit := startTimeout + time.Duration(config.Metadata.Template.StartupTimeoutSeconds)*time.Second
	for began := time.Now(); ; sleep(ctx, poolPause) {
		c, err := d.takeCensus(ctx, pool.Name, version)
		waited := time.Since(began)
		switch {
		case err != nil || (c.ready == pool.Replicas && c.stale == 0):
			return err
		case c.ready+len(c.waiting) == 0 && waited > noControllerAfter:
			return errNoController
		case waited > limit:
			return fmt.Errorf("%d of %d sandboxes were ready after %s; raise startup_timeout_seconds in the template, or lower replicas", c.ready, pool.Replicas, limit)
		}
		if len(c.waiting) > 0 {
			if err := d.cannotWarm(ctx, c.waiting[0], waited); err != nil {
				return err
			}
		}
	}
}

// cannotWarm is cannotStart for a pod that Agent Sandbox's controller creates.
func (d *kubeDriver) cannotWarm(ctx context.Context, sandbox sandboxv1.Sandbox, waited time.Duration) error {
	pod, err := d.pods.get(ctx, podNameOf(sandbox))
	if errors.Is(err, errAbsent) {
		// The pods that it replaces count against a quota for a moment.
		if ready := meta.FindStatusCondition(sandbox.Status.Conditions, string(sandboxv1.SandboxConditionReady)); ready != nil && waited > unschedulableFor &&
			(ready.Reason == sandboxv1.SandboxReasonReconcilerError || ready.Reason == sandboxv1.SandboxReasonInvalidConfiguration) {
			return fmt.Errorf("the controller cannot create a pod: %s", ready.Message)
		}
		return nil
	} else if err != nil {
		return err
	}
	if err = d.cannotStart(ctx, pod, waited); err != nil && slices.ContainsFunc(d.eventsOf(ctx, pod), isStartupKill) {
		return fmt.Errorf("ready did not pass in pod %s; fix it, or raise startup_timeout_seconds in the template", pod.Name)
	}
	return err
}

func isStartupKill(event corev1.Event) bool {
	return event.Reason == "Killing" && strings.Contains(event.Message, "startup probe")
}

func podNameOf(sandbox sandboxv1.Sandbox) string {
	return cmp.Or(sandbox.Annotations[sandboxv1.SandboxPodNameAnnotation], sandbox.Name)
}

func (d *kubeDriver) InspectPool(ctx context.Context, id string) (driver.PoolInfo, error) {
	name, err := d.poolNameOf(ctx, id)
	if err != nil {
		return driver.PoolInfo{}, err
	}
	return d.inspectPool(ctx, name)
}

func (d *kubeDriver) inspectPool(ctx context.Context, name string) (info driver.PoolInfo, err error) {
	pool, err := d.pools.get(ctx, name)
	if errors.Is(err, errAbsent) {
		return info, fmt.Errorf("%w: %q in namespace %q", driver.ErrNoPool, name, d.namespace)
	} else if err != nil {
		return info, err
	}
	info.Name, info.Replicas = name, int(*cmp.Or(pool.Spec.Replicas, new(int32(1))))
	template, err := d.templates.get(ctx, pool.Spec.TemplateRef.Name)
	if err == nil {
		if version, isOurs := readVersion(template.Spec.PodTemplate.ObjectMeta.Annotations); isOurs {
			info.Template, info.Ingress, info.UpToDate = &version.Metadata.Template, version.Ingress, version.Settings == d.settingsHash()
		}
	} else if !errors.Is(err, errAbsent) {
		return info, err
	}
	c, err := d.takeCensus(ctx, name, pool.Spec.TemplateRef.Name)
	if info.Ready = c.ready; err == nil {
		info.ID, err = d.PoolID(ctx, name)
	}
	return info, err
}

func (d *kubeDriver) DeletePool(ctx context.Context, id string) error {
	name, err := d.poolNameOf(ctx, id)
	if err != nil {
		return err
	}
	return d.removePool(ctx, name)
}

func (d *kubeDriver) removePool(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, removeTimeout, fmt.Errorf("the pool's pods are still there after %s; check their nodes", removeTimeout))
	defer cancel()
	if err := d.pools.remove(ctx, name); err != nil {
		return err
	}
	for ; ; sleep(ctx, poolPause) {
		unclaimed, err := d.pods.list(ctx, filter{labels: poolLabel + "=" + name + ",!" + extensionsv1.SandboxIDLabel, metadataOnly: true})
		if err != nil {
			return err
		}
		if len(unclaimed) == 0 {
			return d.retireVersions(ctx, name, "")
		}
	}
}
