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

# Two ways to keep an instance's files: a snapshot now, and one at its end.
resource "sandbox_instance" "work" {
  image                   = var.image
  snapshot_on_termination = { name = "work-final" }
}

resource "sandbox_command" "prepare" {
  instance = sandbox_instance.work.id
  run      = "echo prepared > notes"
}

resource "sandbox_snapshot" "prepared" {
  name     = "work-prepared"
  instance = sandbox_instance.work.id
  triggers = { after = sandbox_command.prepare.stdout_sha256 }
}

resource "sandbox_command" "restored" {
  template = sandbox_snapshot.prepared.spec
  run      = "cat notes"
}

output "instance" {
  value = sandbox_instance.work.id
}

output "notes" {
  value = sandbox_command.restored.stdout
}
