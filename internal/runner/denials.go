package runner

import (
	"slices"
	"strings"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/egress"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/secret"
)

// withoutSecrets masks a secret that was looked up as part of a name.
func withoutSecrets(denials []egress.Denial, mask *secret.Matcher) []egress.Denial {
	for i := range denials {
		denials[i].Host = mask.MaskName(denials[i].Host, egress.AsHost)
	}
	return denials
}

func hostsOf(denials []egress.Denial) []string {
	var hosts []string
	for _, denial := range denials {
		hosts = append(hosts, denial.Host)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// Denied is a paragraph on what the network policy refused and the lines that would allow it, or "".
func (o Outcome) Denied() string {
	const most = 10
	if len(o.denials) == 0 {
		return ""
	}
	text := "\n\nThe network policy denied:"
	if !o.hasPolicy {
		text = "\n\nThe sandbox has no network, and was denied:"
	}
	var fixes []string
	for _, denial := range o.denials[:min(len(o.denials), most)] {
		text += "\n  " + denial.Error()
		if !slices.Contains(fixes, denial.Fix()) {
			fixes = append(fixes, denial.Fix())
		}
	}
	return text + "\n\nIf that is needed, add to its network_policy:\n  " + strings.Join(fixes, "\n  ")
}
