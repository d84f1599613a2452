# Runs each file in submissions/ in a sandbox of its own, and gives a verdict on it. A submission
# that fails is a result, and does not fail the apply.
terraform {
  required_providers {
    sandbox = { source = "sandbox-iac/sandbox" }
  }
}

variable "image" {
  description = "An image with Python."
  type        = string
  default     = "python:3.12-slim"
}

# The built-in adds: user nobody, a read-only root and no network.
resource "sandbox_template" "strict" {
  name                    = "code-runner"
  extends                 = "python"
  image                   = var.image
  cpu                     = "1"
  memory                  = "128Mi"
  ephemeral_storage       = "16Mi"
  max_processes           = 32
  command_timeout_seconds = 10
}

resource "sandbox_command" "submission" {
  for_each = fileset("${path.module}/submissions", "*.py")

  template         = sandbox_template.strict.spec
  code             = file("${path.module}/submissions/${each.key}")
  stdin            = "20 22\n"
  max_output_bytes = 4096
  allow_failure    = true
}

output "verdicts" {
  value = {
    for name, result in sandbox_command.submission : name => (
      result.timed_out ? "timed out" :
      result.limit_exceeded != null ? "over the limit of ${result.limit_exceeded}" :
      !result.success ? "exit code ${result.exit_code}" :
      trimspace(result.stdout) == "42" ? "correct" : "wrong answer"
    )
  }
}
