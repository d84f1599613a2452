resource "sandbox_instance" "main" {
  image = "python:3.12-slim"
}

resource "sandbox_process" "server" {
  instance = sandbox_instance.main.id
  argv     = ["python3", "-m", "http.server", "8000"]
  ready    = "python3 -c 'import socket; socket.create_connection((\"localhost\", 8000))'"
  restart  = true
}
