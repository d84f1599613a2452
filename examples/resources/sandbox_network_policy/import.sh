# From the provider's bucket:
terraform import sandbox_network_policy.pypi pypi

# From another:
terraform import sandbox_network_policy.pypi 's3://acme-sandboxes?region=eu-west-1#pypi'
