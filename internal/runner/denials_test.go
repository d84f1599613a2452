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
