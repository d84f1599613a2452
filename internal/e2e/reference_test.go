//go:build linux

package e2e_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv"
)

// Each example is a module, so that one run of Terraform validates them all.
func TestReferenceExamplesAreValid(t *testing.T) {
	s := newStack(t, "")
	s.cli = "terraform-latest"
	examples := os.DirFS(filepath.Join(Root(), "examples"))
	variables := regexp.MustCompile(`(?m)^variable "(\w+)"`)
	var modules strings.Builder
	for _, pattern := range []string{"provider", "resources/*", "data-sources/*", "ephemeral-resources/*", "actions/*"} {
		dirs, _ := fs.Glob(examples, pattern)
		Equal(t, pattern+" has examples", len(dirs) > 0, true)
		for _, dir := range dirs {
			Must(t, os.CopyFS(s.path(dir), os.DirFS(filepath.Join(Root(), "examples", dir))))
			if dir != "provider" {
				s.write(filepath.Join(dir, "setup.tf"), s.read("setup.tf"))
			}
			fmt.Fprintf(&modules, "module %q {\n  source = %q\n", strings.ReplaceAll(dir, "/", "-"), "./"+dir)
			written, _ := fs.Glob(examples, dir+"/*.tf")
			for _, file := range written {
				for _, variable := range variables.FindAllStringSubmatch(s.read(file), -1) {
					fmt.Fprintf(&modules, "  %s = terraform_data.unknown.id\n", variable[1])
				}
			}
			modules.WriteString("}\n")
		}
	}
	s.configure(modules.String() + `resource "terraform_data" "unknown" {}`)
	s.expect(0, s.command("get"))
	s.expect(0, s.command("validate"), "The configuration is valid")
}
