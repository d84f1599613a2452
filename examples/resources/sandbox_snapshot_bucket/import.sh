terraform import sandbox_snapshot_bucket.shared 's3://acme-sandboxes?region=eu-west-1'
