# By the ID that `sandboxctl ls` shows:
terraform import sandbox_instance.dev local-5f1c09a2-7be04d3a91c6f258
