package runner

import (
	"errors"
	"fmt"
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
	shown := o.denials[:min(len(o.denials), most)]
	if o.isCheck {
		return "\n\nChecks have no network, and this one looked up " + strings.Join(hostsOf(shown), ", ") + ". Move what needs a network into a step."
	}
	text := "\n\nThe network policy denied:"
	if !o.hasPolicy {
		text = "\n\nThe sandbox has no network, and was denied:"
	}
	for _, denial := range shown {
		if text += "\n  " + denial.Error(); denial.Reason == egress.Unverifiable {
			text += "; " + denial.Fix()
		}
	}
	if len(o.denials) > most {
		text += fmt.Sprintf("\n  and %d more", len(o.denials)-most)
	}
	if fixes := egress.Fixes(shown); len(fixes) > 0 {
		text += "\n\nIf that is needed, add to its network_policy:\n  " + strings.Join(fixes, "\n  ")
	}
	return text
}

// withDenials adds the paragraph to a *Failure. For any other error it does not ask for them.
func (b *Box) withDenials(err error, denials func() []egress.Denial) error {
	if failure, ok := errors.AsType[*Failure](err); ok {
		failure.message += Outcome{denials: denials(), hasPolicy: b.Template.NetworkPolicy != nil}.Denied()
	}
	return err
}
