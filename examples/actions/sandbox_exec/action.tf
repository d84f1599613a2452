# Run it with: terraform apply -invoke=action.sandbox_exec.tests
action "sandbox_exec" "tests" {
  config {
    template = "workspace"
    files    = { "/workspace" = "${path.module}/src" }
    run      = "python3 -m unittest discover --verbose"
  }
}
