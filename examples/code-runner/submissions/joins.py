print("".join(input().split()))
