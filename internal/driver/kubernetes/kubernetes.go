// Package kubernetes runs sandboxes as pods. It needs one namespace, and nothing on the nodes.
package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/image"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

// Name is the value of the driver argument.
const Name = "kubernetes"

// DefaultHelperImage needs a shell, cat, gunzip, sha256sum and chmod.
const DefaultHelperImage = "docker.io/library/busybox:1.37"

// Options are the driver's settings.
type Options struct {
	Connection Connection
	// Namespace defaults to the connection's.
	Namespace string
	Placement Placement
	// Registry is the repository that images are copied to, when kubelets could not pull them as they are.
	Registry                string
	AllowUnenforcedPolicies bool

	Registries *image.Registries
	CacheDir   string
}

// Placement is what every pod gets.
type Placement struct {
	RuntimeClass string
	HelperImage  string
	Labels       spec.Labels
	Annotations  spec.Labels
	NodeSelector spec.Labels
	Tolerations  []corev1.Toleration
	PullSecrets  []string
}

// Architecture is that of the nodes that pods are sent to.
func (p Placement) Architecture() string {
	return cmp.Or(p.NodeSelector[corev1.LabelArchStable], "amd64")
}

// Lacks is what no cluster can do.
var Lacks = map[driver.Feature]driver.Lack{
	driver.ProcessLimit:   {Why: "a pod has no such limit of its own; leave it out, and set podPidsLimit in the kubelets"},
	driver.LastingDomains: {Why: "domains are checked by the provider, which an instance outlives; use allowed_egress_cidrs, or fetch what it needs in a snapshot's step"},
	driver.SecondUser:     {Why: "such a pod runs wholly as the template's user; leave the command's user out, or use a template whose user is root"},
}

type kubeDriver struct {
	options Options
	*cluster
	program func() (packedProgram, error)
	witness sharedWitness

	mu sync.Mutex
	// namespaceID is empty until the cluster has been asked.
	namespaceID string
	// attached holds what this process has open of each sandbox, by name.
	attached map[string]*attachment
	// identities are the users that have been looked up.
	identities map[userInImage]identity
}

var _ driver.Pools = (*kubeDriver)(nil)

// New reads the kubeconfig, and does not call the cluster.
func New(options Options) (driver.Driver, error) {
	connected, err := connect(options.Connection, options.Namespace)
	if err != nil {
		return nil, fmt.Errorf("the kubernetes driver has no cluster to use: %w", err)
	}
	options.Placement.HelperImage = cmp.Or(options.Placement.HelperImage, DefaultHelperImage)
	d := &kubeDriver{options: options, cluster: connected, attached: map[string]*attachment{}, identities: map[userInImage]identity{}}
	d.program = sync.OnceValues(d.packProgram)
	return d, nil
}

// Capabilities does not call the cluster, whose namespace may be part of the same plan.
func (d *kubeDriver) Capabilities(context.Context) (driver.Capabilities, error) {
	capabilities := driver.Capabilities{
		Driver:   Name,
		Platform: v1.Platform{OS: "linux", Architecture: d.options.Placement.Architecture()},
		Notes:    []string{"cluster: " + d.config.Host, "namespace: " + d.namespace, "runtime class: " + cmp.Or(d.options.Placement.RuntimeClass, "the default")},
		Lacks:    Lacks,
		Refuse:   d.refuse,
	}
	if d.options.AllowUnenforcedPolicies {
		capabilities.Warning = "The kubernetes driver does not check that the cluster enforces network policies, because allow_unenforced_policies is set. " +
			"If it does not, a sandbox can reach whatever a pod can."
	}
	return capabilities, nil
}

var errNoRegistry = errors.New(`kubelets pull only from registries; set kubernetes = { registry = "HOST/REPOSITORY" } in the provider, and it is copied there`)

func (d *kubeDriver) refuse(demand driver.Demand) (err error) {
	if d.options.Registry != "" {
		return nil
	}
	if demand.Purpose == driver.ForBake {
		return fmt.Errorf("each step starts from an image of the steps before it, and %w", errNoRegistry)
	}
	demand.Template.WithImages(func(written string) string {
		if reference, parseErr := image.ParseReference(written); parseErr == nil && !reference.InRegistry() {
			err = fmt.Errorf("image %s is not in a registry, and %w", written, errNoRegistry)
		}
		return written
	})
	return err
}

func (d *kubeDriver) pullable(ctx context.Context, from *image.Image) (string, error) {
	switch {
	case from.Origin.InRegistry():
		return from.Origin.String(), nil
	case d.options.Registry == "":
		return "", fmt.Errorf("the image is not in a registry, and %w", errNoRegistry)
	}
	return d.options.Registries.Mirror(ctx, from, d.options.Registry)
}
