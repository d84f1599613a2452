//go:build linux

package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	. "github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv"
)

const fourNames = `
resource "sandbox_snapshot" "first" {
  name  = "app"
  image = var.base
  steps = [{ name = "write", run = "head -c 100 /dev/urandom >/noise" }]
}
resource "sandbox_snapshot_alias" "first" {
  name   = "stable"
  source = sandbox_snapshot.first.image
}
resource "sandbox_template" "first" {
  name    = "app"
  extends = sandbox_snapshot.first.spec
}
resource "sandbox_network_policy" "first" {
  name            = "app"
  allowed_domains = ["one.test"]
}
output "image" { value = sandbox_snapshot.first.image }
`

func (p place) names(t testing.TB) string {
	t.Helper()
	var all [][]string
	for _, kind := range []bucket.Kind{bucket.KindSnapshot, bucket.KindTemplate, bucket.KindPolicy} {
		names, err := p.open(t).Names(t.Context(), kind)
		Must(t, err)
		all = append(all, names)
	}
	return fmt.Sprint(all)
}

const allFourNames, noNames = "[[app stable] [app] [app]]", "[[] [] []]"

func TestNamesWithTheSameContentAreTakenOver(t *testing.T) {
	s, p := store{kind: "file"}.newStack(t, fourNames)
	Must(t, p.open(t).SetCacheTTLDays(t.Context(), 0)) // so that only a takeover gives the same image
	Equal(t, "the first apply warns", strings.Contains(s.apply(), "Took over"), false)

	rival := s.another(fourNames)
	rival.edit("-c 100", "-c 200")
	rival.edit("one.test", "two.test")
	rival.applyFails("terraform import sandbox_snapshot.app", "terraform import sandbox_network_policy.app")

	heir := s.another(fourNames)
	heir.apply("4 added", `Took over "app"`, `Took over "stable"`)
	Equal(t, "image", heir.output("image"), s.output("image"))
	heir.planEmpty()

	s.expect(0, s.command("destroy", "-auto-approve"), "has been taken over")
	Equal(t, "after the first stack's destroy", p.names(t), allFourNames)
	heir.destroy()
	Equal(t, "after the second's", p.names(t), noNames)
}

func TestANameOutlivesTheResourceThatItsOwnReplaces(t *testing.T) {
	s, p := store{kind: "file"}.newStack(t, fourNames)
	s.apply()
	s.edit("first", "second")
	s.edit(`"app"
  allowed`, `"app"
  lifecycle { create_before_destroy = true }
  allowed`)
	s.apply("4 added, 0 changed, 4 destroyed")
	Equal(t, "after renaming the resources", p.names(t), allFourNames)
	s.expect(0, s.command("apply", "-auto-approve", "-replace=sandbox_network_policy.second", "-replace=sandbox_template.second"), "2 added, 0 changed, 2 destroyed")
	Equal(t, "after replacing them", p.names(t), allFourNames)
	s.destroy()
	Equal(t, "after destroy", p.names(t), noNames)
}
