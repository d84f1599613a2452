data "sandbox_template" "runner" {
  name = "runner"
}

resource "sandbox_command" "hello" {
  template = data.sandbox_template.runner.spec
  code     = "print('hello')"
}
