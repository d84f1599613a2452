package runner

import (
	"testing"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/egress"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/secret"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv"
)

func TestASecretInADeniedNameIsMasked(t *testing.T) {
	denials := withoutSecrets([]egress.Denial{{Host: "user:ab?cd?ef?.test"}}, secret.NewOutputMatcher([]string{"Ab+Cd/Ef="}))
	testenv.Equal(t, "host", denials[0].Host, "user:***.test")
}

func TestOnlyLinesThatHelpAreOffered(t *testing.T) {
	invalid := egress.Denial{Host: "a?b", Reason: egress.InvalidName}
	outcome := Outcome{hasPolicy: true, denials: []egress.Denial{invalid}}
	testenv.Equal(t, "with no fix", outcome.Denied(), "\n\nThe network policy denied:\n  a?b is not a valid host name")

	outcome.denials = []egress.Denial{
		{Host: "b.test", Reason: egress.DomainNotAllowed}, {Host: "c.test", Reason: egress.IPv6NotAllowed}, invalid,
		{Host: "a.test", Reason: egress.PrivateAddress}, {Host: "b.test", Port: 80, Reason: egress.DomainNotAllowed},
	}
	testenv.Contains(t, outcome.Denied()+"$", `network_policy: allow_ipv6_egress = true allowed_domains = ["a.test", "b.test"]$`)
}
