variable "digest" {
  description = "An older version to roll back to. Null promotes the newest."
  type        = string
  default     = null
}

data "sandbox_snapshot" "science" {
  name   = "science"
  digest = var.digest
}

resource "sandbox_snapshot_alias" "production" {
  name   = "science-production"
  source = data.sandbox_snapshot.science.image
}
