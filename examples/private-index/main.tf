# Installs a package from a private Python index, then uses it with no network.
#
#   export TF_VAR_token=...
#   terraform apply -var index_host=pypi.example.com -var package=acme

terraform {
  required_version = ">= 1.11"
  required_providers {
    sandbox = { source = "sandbox-iac/sandbox" }
  }
}

variable "image" {
  description = "An image with Python and pip."
  type        = string
  default     = "python:3.12-slim"
}

variable "index_host" {
  description = "The host that serves the index at /simple, and its files."
  type        = string
}

variable "package" {
  description = "The package to install, whose module has the same name."
  type        = string
}

# Ephemeral, or Terraform itself would keep the value in a saved plan.
variable "token" {
  description = "The password for the index."
  type        = string
  sensitive   = true
  ephemeral   = true
}

resource "sandbox_network_policy" "index" {
  name            = "private-index"
  allowed_domains = [var.index_host]
  allowed_ports   = [443]
}

resource "sandbox_snapshot" "app" {
  name     = "private-app"
  template = yamlencode({ extends = "python", image = var.image })

  # Both are for the bake alone. What runs from the snapshot gets neither.
  network_policy = sandbox_network_policy.index.spec
  secrets_wo     = { TOKEN = urlencode(var.token) }

  # The URL goes in a variable, since any user of the host can read a process's arguments.
  steps = [{
    name    = "install"
    secrets = ["TOKEN"]
    run     = <<-EOT
      export PIP_INDEX_URL="https://__token__:$TOKEN@${var.index_host}/simple"
      pip install --no-cache-dir --disable-pip-version-check ${var.package}
    EOT
  }]

  checks = [{ name = "imports", code = "import ${var.package}" }]
}

resource "sandbox_command" "offline" {
  template = sandbox_snapshot.app.spec
  code     = "import ${var.package}; print(${var.package}.__version__)"
}

output "version" {
  value = trimspace(sandbox_command.offline.stdout)
}
