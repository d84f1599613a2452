# CI applies this on every commit. A runner needs the state and the bucket, and no cache of its own.
terraform {
  required_providers {
    sandbox = { source = "sandbox-iac/sandbox" }
  }
}

variable "bucket" {
  description = "Where CI bakes, such as s3://acme-sandboxes?region=eu-west-1."
  type        = string
}

variable "image" {
  description = "An image with a shell."
  type        = string
  default     = "alpine:3.22"
}

resource "sandbox_snapshot_bucket" "ci" {
  url = var.bucket
}

resource "sandbox_snapshot" "app" {
  name     = "app"
  bucket   = sandbox_snapshot_bucket.ci.url
  template = yamlencode({ extends = "shell", image = var.image })

  steps = [{ name = "app", files = { "/opt/app" = "${path.module}/app" } }]

  # A version that fails this is never published, so it cannot be promoted.
  checks = [{ name = "greets", run = "/opt/app/greet CI | grep CI" }]

  # How far back a rollback can go.
  keep_versions = 10
  keep_days     = 30
}

output "digest" {
  value = sandbox_snapshot.app.digest
}
