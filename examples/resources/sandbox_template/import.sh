# From the provider's bucket:
terraform import sandbox_template.runner runner

# From another:
terraform import sandbox_template.runner 's3://acme-sandboxes?region=eu-west-1#runner'
