//go:build linux

package e2e_test

import "testing"

// A step starts on the files of the one before while those are still being stored.

func TestStepSeesNoSocketOfTheOneBefore(t *testing.T) {
	s := newStack(t, `
resource "sandbox_snapshot" "app" {
  name  = "app"
  image = var.base
  steps = [
    { name = "file", run = "mkdir /d; touch /d/kept /d/replaced" },
    { name = "sockets", run = "rm /d/replaced; probe socket /d/replaced; probe socket /d/new" },
    { name = "look", run = "ls /d" },
  ]
  checks = [{ name = "restored", run = "ls /d" }]
}
output "step" { value = sandbox_snapshot.app.results["look"].stdout }
output "check" { value = sandbox_snapshot.app.results["restored"].stdout }`)
	s.apply()
	s.outputs(map[string]string{"step": "kept\n", "check": "kept\n"})
}

func TestStepThatCannotBeStoredEndsTheNext(t *testing.T) {
	s := newStack(t, `
resource "sandbox_snapshot" "app" {
  name  = "app"
  image = var.base
  steps = [
    { name = "good", run = "echo good >/good" },
    { name = "bad", run = "touch /.wh.reserved" },
    { name = "endless", run = "sleep 9999" },
  ]
}
output "cached" { value = [for result in sandbox_snapshot.app.results : result.cached] }`)
	s.applyFails(`step "bad"`, ".wh.reserved")
	if left := s.sandboxes(); len(left) > 0 {
		t.Fatalf("sandboxes are left: %v", left)
	}
	s.edit(".wh.reserved", "fine")
	s.edit("sleep 9999", "test -e /good -a -e /fine")
	s.apply()
	s.outputs(map[string]string{"cached": "[false,false,true]"}) // bad, endless, good
}
