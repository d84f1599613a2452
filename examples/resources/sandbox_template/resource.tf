resource "sandbox_template" "runner" {
  name   = "runner"
  labels = { team = "data" }

  # Whatever is not set here is the built-in's.
  extends                 = "python"
  memory                  = "1Gi"
  command_timeout_seconds = 300
  env                     = { PATH = "/opt/tools:$PATH" }
}

resource "sandbox_command" "hello" {
  template = sandbox_template.runner.spec
  code     = "print('hello')"
}
