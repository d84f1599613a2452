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

# A background process. Try:
#   sandboxctl logs -f "$(terraform output -raw process)"
#   sandboxctl attach "$(terraform output -raw process)"
resource "sandbox_instance" "main" {
  image = var.image
}

resource "sandbox_process" "echo" {
  instance = sandbox_instance.main.id
  run      = <<-SH
    echo listening | tee /tmp/status
    while read -r line; do
      [ "$line" != quit ] || exit 3
      echo "you said: $line"
    done
  SH
  ready    = "test -s /tmp/status"
}

data "sandbox_file" "status" {
  instance = sandbox_process.echo.instance
  path     = "/tmp/status"
}

data "sandbox_instance" "main" {
  id = sandbox_process.echo.instance
}

output "process" {
  value = sandbox_process.echo.id
}

output "exit_code" {
  value = sandbox_process.echo.exit_code
}

output "status" {
  value = data.sandbox_file.status.content
}

output "commands" {
  value = data.sandbox_instance.main.processes[*].command
}
