# A second stack. It shares the bucket with the first, and no state.
terraform {
  required_providers {
    sandbox = { source = "sandbox-iac/sandbox" }
  }
}

variable "allow_unenforced_limits" {
  description = "Run even where this user has no cgroup to enforce limits with."
  type        = bool
  default     = false
}

provider "sandbox" {
  local = { allow_unenforced_limits = var.allow_unenforced_limits }
}

data "sandbox_template" "science" {
  name   = "science"
  bucket = "file://${path.module}/../bucket"
}

resource "sandbox_command" "solve" {
  template = data.sandbox_template.science.spec
  code     = file("${path.module}/solve.py")
}

output "stdout" {
  value = sandbox_command.solve.stdout
}

output "exit_code" {
  value = sandbox_command.solve.exit_code
}
