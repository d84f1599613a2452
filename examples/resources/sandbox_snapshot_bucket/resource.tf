resource "sandbox_snapshot_bucket" "shared" {
  url            = "s3://acme-sandboxes?region=eu-west-1"
  cache_ttl_days = 30
}

resource "sandbox_template" "runner" {
  name    = "runner"
  bucket  = sandbox_snapshot_bucket.shared.url
  extends = "python"
}
