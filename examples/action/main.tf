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

# Needs Terraform 1.14 or later. Run it again with:
#   terraform apply -invoke=action.sandbox_exec.count
resource "sandbox_instance" "main" {
  image = var.image
}

action "sandbox_exec" "count" {
  config {
    instance = sandbox_instance.main.id
    run      = "for n in one two three; do echo \"counted $n\"; done"
  }
}

resource "terraform_data" "started" {
  input = sandbox_instance.main.id

  lifecycle {
    action_trigger {
      events  = [after_create]
      actions = [action.sandbox_exec.count]
    }
  }
}
