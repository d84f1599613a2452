variable "git_token" {
  type      = string
  ephemeral = true
}

resource "sandbox_instance" "main" {
  image = "python:3.12-slim"
}

resource "sandbox_git_checkout" "app" {
  instance = sandbox_instance.main.id
  url      = "https://git.example.com/acme/app.git"
  ref      = "main"
  depth    = 1
  path     = "/workspace/app"
  branch   = "fix-the-tests"
  token_wo = var.git_token
}
