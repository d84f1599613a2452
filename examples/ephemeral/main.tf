terraform {
  required_providers {
    sandbox = { source = "sandbox-iac/sandbox" }
  }
}

variable "image" {
  description = "An image with BusyBox."
  type        = string
  default     = "busybox:stable"
}

# Made in a sandbox that is gone when the run ends, and kept out of state.
ephemeral "sandbox_instance" "scratch" {
  image = var.image
}

ephemeral "sandbox_command" "password" {
  instance = ephemeral.sandbox_instance.scratch.id
  run      = "printf generated-; head -c 12 /dev/urandom | base64"
}

resource "sandbox_command" "use" {
  image      = var.image
  secrets_wo = { PASSWORD = ephemeral.sandbox_command.password.stdout }
  run        = "echo \"the password is $PASSWORD\""
}

output "printed" {
  value = sandbox_command.use.stdout
}
