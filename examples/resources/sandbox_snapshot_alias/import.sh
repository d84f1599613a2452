# From the provider's bucket:
terraform import sandbox_snapshot_alias.production science-production

# From another:
terraform import sandbox_snapshot_alias.production 's3://acme-sandboxes?region=eu-west-1#science-production'
