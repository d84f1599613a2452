package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	sandboxv1 "sigs.k8s.io/agent-sandbox/api/v1beta1"
	extensionsv1 "sigs.k8s.io/agent-sandbox/extensions/api/v1beta1"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver/resident"
)

// Each version of a pool is a SandboxTemplate of its own. The controller gives a template one
// NetworkPolicy, so editing or deleting a template would change what claimed sandboxes can reach.

const claimDir = "/dev/.sandbox-claim"

// A versionRecord is on each of a version's pods. Its JSON names are fixed.
type versionRecord struct {
	Metadata driver.Metadata `json:"metadata"`
	Lifetime time.Duration   `json:"lifetime,omitempty"`
	Ingress  *driver.Peers   `json:"ingress,omitempty"`
	// Settings is a hash of the driver's settings that shape a pod.
	Settings string `json:"settings"`
}

func (d *kubeDriver) settingsHash() string {
	return shortHash(append(encode(d.options.Placement), encode(d.options.AllowUnenforcedPolicies)...))
}

func readVersion(annotations map[string]string) (version versionRecord, isOurs bool) {
	err := json.Unmarshal([]byte(annotations[recordAnnotation]), &version)
	return version, err == nil
}

// putVersion returns the name of the template. It first tries a pod of the same kind, which shows
// that the cluster enforces policies, and gives its reasons for a failure at once.
func (d *kubeDriver) putVersion(ctx context.Context, pool driver.Pool, config driver.Config) (string, error) {
	b, err := d.prepare(ctx, config)
	if err != nil {
		return "", err
	}
	version := encode(versionRecord{Metadata: config.Metadata, Lifetime: config.Lifetime, Ingress: pool.Ingress, Settings: d.settingsHash()})
	name := pool.Name + "-" + shortHash(append(encode(append(b.images, b.program.digest)), version...))
	// One that is being retired has its last pods for owners.
	_, err = d.templates.patch(ctx, name, at([]metav1.OwnerReference(nil), "metadata", "ownerReferences"))
	if !errors.Is(err, errAbsent) {
		return name, err
	}
	if err := d.try(ctx, &b); err != nil {
		return "", err
	}

	meta := d.metadata(name)
	meta.Labels[poolLabel] = pool.Name
	pod := sandboxv1.PodTemplate{Spec: d.warmPod(b), ObjectMeta: sandboxv1.PodMetadata{Labels: meta.Labels, Annotations: map[string]string{}}}
	maps.Copy(pod.ObjectMeta.Annotations, d.options.Placement.Annotations)
	pod.ObjectMeta.Annotations[recordAnnotation], pod.ObjectMeta.Annotations[keyAnnotation] = string(version), string(b.key)
	_, err = d.templates.create(ctx, &extensionsv1.SandboxTemplate{
		TypeMeta: metav1.TypeMeta{APIVersion: extensionsv1.GroupVersion.String(), Kind: "SandboxTemplate"}, ObjectMeta: meta,
		Spec: extensionsv1.SandboxTemplateSpec{
			SandboxBlueprint: sandboxv1.SandboxBlueprint{PodTemplate: pod},
			// Written out even when it is empty: left out, it would allow the internet.
			NetworkPolicy:           &extensionsv1.NetworkPolicySpec{Ingress: ingressRules(pool.Ingress), Egress: egressRules(filtered(b.Policy))},
			NetworkPolicyManagement: extensionsv1.NetworkPolicyManagementManaged,
		},
	})
	if apierrors.IsAlreadyExists(err) {
		err = nil
	}
	return name, err
}

func ingressRules(from *driver.Peers) []networkingv1.NetworkPolicyIngressRule {
	if from == nil {
		return nil
	}
	peer := networkingv1.NetworkPolicyPeer{PodSelector: selector(from.PodLabels)}
	if len(from.NamespaceLabels) > 0 {
		peer.NamespaceSelector = selector(from.NamespaceLabels)
	}
	return []networkingv1.NetworkPolicyIngressRule{{From: []networkingv1.NetworkPolicyPeer{peer}}}
}

// warmPod boots by itself, and is ready once the template's ready script has passed.
func (d *kubeDriver) warmPod(b blueprint) corev1.PodSpec {
	policy := filtered(b.Policy)
	pod := d.sandboxPod(b, func(container driver.ContainerConfig) *agent.WarmUp {
		plan := &agent.WarmUp{Boot: container.Boot, ClaimFile: claimDir + "/uid", Lifetime: b.Lifetime}
		plan.Boot.TrackChanges = true
		if !d.options.AllowUnenforcedPolicies {
			// A policy that allows addresses may allow the API server's.
			plan.Isolation, plan.MustIsolate = enforcedWithin, !policy.AllowInternetEgress && len(policy.AllowedEgressCIDRs) == 0
		}
		return plan
	})
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: "claim", VolumeSource: corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{
		Items: []corev1.DownwardAPIVolumeFile{{Path: "uid", FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.labels['" + extensionsv1.SandboxIDLabel + "']"}}},
	}}})
	patience := b.Metadata.Template.StartupTimeoutSeconds + int64(enforcedWithin.Seconds())
	for i := range pod.Containers {
		container := &pod.Containers[i]
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: "claim", MountPath: claimDir, ReadOnly: true})
		container.StartupProbe = &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{resident.Program, agent.VerbIsWarm, container.Name}}},
			PeriodSeconds: 1, TimeoutSeconds: 10, FailureThreshold: int32(patience),
		}
	}
	return pod
}

// retireVersions deletes a pool's templates but one. A template that still has pods is handed to
// them, so that the cluster deletes it, and with it their policy, after the last of them.
func (d *kubeDriver) retireVersions(ctx context.Context, pool, current string) error {
	templates, err := d.templates.list(ctx, filter{labels: poolLabel + "=" + pool + "," + nameLabel + "!=" + current, metadataOnly: true})
	for _, template := range templates {
		err = errors.Join(err, d.retireVersion(ctx, template.Name))
	}
	return err
}

func (d *kubeDriver) retireVersion(ctx context.Context, name string) error {
	pods, err := d.pods.list(ctx, filter{labels: nameLabel + "=" + name, metadataOnly: true})
	if err != nil {
		return err
	}
	if len(pods) == 0 {
		return d.templates.remove(ctx, name)
	}
	var owners []metav1.OwnerReference
	for _, pod := range pods {
		owners = append(owners, metav1.OwnerReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID})
		// Its Sandbox would replace an evicted pod, and the new one needs the policy too.
		if sandbox := metav1.GetControllerOf(&pod); sandbox != nil {
			owners = append(owners, metav1.OwnerReference{APIVersion: sandbox.APIVersion, Kind: sandbox.Kind, Name: sandbox.Name, UID: sandbox.UID})
		}
	}
	if _, err = d.templates.patch(ctx, name, at(owners, "metadata", "ownerReferences")); errors.Is(err, errAbsent) {
		return nil
	}
	return err
}
