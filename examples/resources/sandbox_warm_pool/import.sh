# By its name in the provider's namespace:
terraform import sandbox_warm_pool.python python
