# Releases a version that ../bake has published. It runs no sandbox.
#
#   terraform apply                        # promote the newest
#   terraform apply -var digest=sha256:…   # roll back to one of the output "versions"
terraform {
  required_providers {
    sandbox = { source = "sandbox-iac/sandbox" }
  }
}

variable "bucket" {
  description = "Where CI bakes."
  type        = string
}

variable "production_bucket" {
  description = "Where consumers read. It may be the same bucket, or one of another kind."
  type        = string
}

variable "digest" {
  description = "The version to release. Default: the newest."
  type        = string
  default     = null
}

data "sandbox_snapshot" "app" {
  name   = "app"
  bucket = var.bucket
  digest = var.digest
}

resource "sandbox_snapshot_alias" "production" {
  name   = "app-production"
  bucket = var.production_bucket
  source = data.sandbox_snapshot.app.image
}

# With the alias's image, consumers need no access to CI's bucket.
resource "sandbox_template" "app" {
  name    = "app"
  bucket  = var.production_bucket
  extends = data.sandbox_snapshot.app.spec
  image   = sandbox_snapshot_alias.production.image
}

output "digest" {
  value = sandbox_snapshot_alias.production.digest
}

output "versions" {
  value = data.sandbox_snapshot.app.versions[*].digest
}
