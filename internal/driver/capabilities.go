package driver

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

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
	// Refuse, when set, judges the values in a demand, such as an address range.
	Refuse func(Demand) error
	// RestoresIsola says that a template may have isola_snapshot_name.
	RestoresIsola bool
	// Warning, when set, goes with every sandbox.
	Warning string
}

// Has reports whether a feature is enforced.
func (c Capabilities) Has(feature Feature) bool {
	_, lacking := c.Lacks[feature]
	return !lacking
}

// Check refuses a demand for more than the driver enforces. It returns a warning for what
// the user has waived.
func (c Capabilities) Check(demand Demand) (warning string, err error) {
	var waived []string
	refused := map[string][]string{}
	for _, feature := range Features {
		switch lack, lacking := c.Lacks[feature]; {
		case !lacking || !demand.Needs(feature):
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
	if demand.Template.IsolaSnapshotName != "" && !c.RestoresIsola {
		problems.Addf("", "the %s driver cannot restore isola_snapshot_name; on the isola driver, capture an instance of the template with sandbox_snapshot, and use that", c.Driver)
	}
	if c.Refuse != nil {
		problems.Check("", c.Refuse(demand))
	}
	if warning = c.Warning; len(waived) > 0 {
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
