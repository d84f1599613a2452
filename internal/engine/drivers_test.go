package engine

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver/docker"
	. "github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv"
)

func TestTheDocsTableIsWhatDriversDeclare(t *testing.T) {
	header, columns := "| |", []map[driver.Feature]driver.Lack{}
	for _, kind := range driverKinds {
		header, columns = header+" `"+kind.name+"` |", append(columns, kind.lacks)
		if kind.name == docker.Name {
			header, columns = header+" `docker`, gVisor |", append(columns, docker.LacksUnder("runsc"))
		}
	}
	want := header + "\n" + strings.Repeat("|---", len(columns)+1) + "|\n"
	for _, feature := range driver.Features {
		want += fmt.Sprintf("| %s |", feature)
		for _, lacks := range columns {
			want += map[bool]string{true: " yes |", false: " no |"}[driver.Capabilities{Lacks: lacks}.Has(feature)]
		}
		want += "\n"
	}
	page, err := os.ReadFile("../../docs/guides/drivers.md")
	Must(t, err)
	if !strings.Contains(string(page), "\n\n"+want+"\n") {
		t.Errorf("docs/guides/drivers.md must have this table:\n%s", want)
	}
}
