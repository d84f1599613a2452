description: "Strict Python: no network, no root, nothing writable but /tmp and the working directory."
image: python:3.12-slim
interpreter: [python3, -c]
user: nobody
read_only_root: true
cpu: 1
memory: 256Mi
command_timeout_seconds: 60
env:
  # Buffered output would be lost when a timeout or the memory limit kills Python.
  PYTHONUNBUFFERED: 1
