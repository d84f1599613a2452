# Runs what ../ci-promotion has released. Its credentials need only get and list in the bucket.
terraform {
  required_providers {
    sandbox = { source = "sandbox-iac/sandbox" }
  }
}

variable "production_bucket" {
  description = "The bucket that the template is published in."
  type        = string
}

data "sandbox_template" "app" {
  name   = "app"
  bucket = var.production_bucket
}

# A promotion or a rollback changes the spec, so the next apply runs this again.
resource "sandbox_command" "greet" {
  template = data.sandbox_template.app.spec
  argv     = ["/opt/app/greet", "consumer"]
}

output "stdout" {
  value = sandbox_command.greet.stdout
}
