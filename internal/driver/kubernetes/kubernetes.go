// Package kubernetes runs sandboxes as pods. It needs one namespace, and nothing on the nodes.
package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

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
	// ScheduleTimeout is how long a pod may find no node, unless one is known to be coming.
	ScheduleTimeout time.Duration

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
	// DefaultLimits are for a container whose template has none.
	DefaultLimits spec.Limits
	CPURequest    spec.Millicores
}

// Architecture is that of the nodes that pods are sent to.
func (p Placement) Architecture() string {
	return cmp.Or(p.NodeSelector[corev1.LabelArchStable], "amd64")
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
	// Low, since most sandboxes idle. A request of the whole limit would fill the nodes.
	options.Placement.CPURequest = cmp.Or(options.Placement.CPURequest, 50)
	options.ScheduleTimeout = cmp.Or(options.ScheduleTimeout, 15*time.Second)
	d := &kubeDriver{options: options, cluster: connected, attached: map[string]*attachment{}, identities: map[userInImage]identity{}}
	d.program = sync.OnceValues(d.packProgram)
	return d, nil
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
