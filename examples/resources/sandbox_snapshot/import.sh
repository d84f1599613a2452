# From the provider's bucket:
terraform import sandbox_snapshot.science science

# From another:
terraform import sandbox_snapshot.science 's3://acme-sandboxes?region=eu-west-1#science'
