print(len(b"x" * 300_000_000))
