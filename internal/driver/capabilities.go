package driver

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

// A Feature is something that not every driver or host can do, named as its argument is.
type Feature string

// The features.
const (
	CPULimit      Feature = "cpu"
	MemoryLimit   Feature = "memory"
	ProcessLimit  Feature = "max_processes"
	StorageLimit  Feature = "ephemeral_storage"
	Sidecars      Feature = "sidecars"
	NetworkPolicy Feature = "network_policy"
)

// Features lists them all.
var Features = []Feature{CPULimit, MemoryLimit, ProcessLimit, StorageLimit, Sidecars, NetworkPolicy}

// A Lack explains a missing feature.
type Lack struct {
	// Why gives the cause and the fix.
	Why string
	// Waived means that the user has chosen to run without it.
	Waived bool
}

// Capabilities is what a driver can do on the host that it is set up for.
type Capabilities struct {
	Driver   string
	Platform v1.Platform
	// Notes describe the host, for `sandboxctl doctor`.
	Notes []string
	Lacks map[Feature]Lack
}

// Has reports whether a feature is enforced.
func (c Capabilities) Has(feature Feature) bool {
	_, lacking := c.Lacks[feature]
	return !lacking
}

// Check refuses a template that asks for more than the driver enforces. It returns a
// warning for what the user has waived.
func (c Capabilities) Check(t spec.Template) (warning string, err error) {
	needs := map[Feature]bool{Sidecars: len(t.Sidecars) > 0, NetworkPolicy: t.NetworkPolicy != nil}
	limits := []spec.Limits{t.Limits}
	for _, sidecar := range t.Sidecars {
		limits = append(limits, sidecar.Limits)
	}
	for _, l := range limits {
		needs[CPULimit] = needs[CPULimit] || l.CPU > 0
		needs[MemoryLimit] = needs[MemoryLimit] || l.Memory > 0
		needs[ProcessLimit] = needs[ProcessLimit] || l.MaxProcesses > 0
		needs[StorageLimit] = needs[StorageLimit] || l.EphemeralStorage > 0
	}

	var waived []string
	refused := map[string][]string{}
	for _, feature := range Features {
		switch lack, lacking := c.Lacks[feature]; {
		case !lacking || !needs[feature]:
		case lack.Waived:
			waived = append(waived, string(feature))
		default:
			refused[lack.Why] = append(refused[lack.Why], string(feature))
		}
	}
	var problems spec.Problems
	for _, why := range slices.Sorted(maps.Keys(refused)) {
		problems.Addf("", "the %s driver cannot enforce %s here: %s", c.Driver, strings.Join(refused[why], " and "), why)
	}
	if len(waived) > 0 {
		warning = fmt.Sprintf("The %s driver will not enforce %s on this host, because allow_unenforced_limits is set.", c.Driver, strings.Join(waived, " and "))
	}
	return warning, problems.Err()
}

// CheckPlatform refuses to run what was built for another processor.
func (c Capabilities) CheckPlatform(platform v1.Platform) error {
	if platform.Architecture != c.Platform.Architecture {
		return spec.Problems{{Field: "platform", Message: fmt.Sprintf("the %s driver runs %s here, and cannot run steps or checks for %s; bake on a host of that kind",
			c.Driver, c.Platform.String(), platform.String())}}
	}
	return nil
}
