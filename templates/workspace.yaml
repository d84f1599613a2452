description: A writable Python sandbox that lives for five minutes.
image: python:3.12-slim
interpreter: [python3, -c]
working_dir: /workspace
lifetime_seconds: 300
env:
  PYTHONUNBUFFERED: 1
