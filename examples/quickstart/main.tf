terraform {
  required_providers {
    sandbox = { source = "sandbox-iac/sandbox" }
  }
}

variable "image" {
  description = "An image with Python."
  type        = string
  default     = "python:3.12-slim"
}

variable "allow_unenforced_limits" {
  description = "Run even where this user has no cgroup to enforce limits with."
  type        = bool
  default     = false
}

provider "sandbox" {
  local = { allow_unenforced_limits = var.allow_unenforced_limits }
}

resource "sandbox_snapshot_bucket" "main" {
  url = "file://${path.module}/bucket"
}

resource "sandbox_snapshot" "science" {
  name   = "science"
  bucket = sandbox_snapshot_bucket.main.url

  # The strict Python built-in, on the chosen image.
  template = yamlencode({ extends = "python", image = var.image })

  # /tmp is left out of the snapshot, so the package files take no room in it.
  steps = [{
    name  = "numpy"
    files = { "/tmp/packages" = "${path.module}/packages" }
    run   = "sh /tmp/packages/install.sh"
  }]

  # Runs in a fresh restore, as nobody, with no network.
  checks = [{ name = "imports", code = "import numpy; print(numpy.__version__)" }]
}

resource "sandbox_template" "science" {
  name    = "science"
  bucket  = sandbox_snapshot_bucket.main.url
  extends = sandbox_snapshot.science.spec
  memory  = "512Mi"
}

output "numpy" {
  value = trimspace(sandbox_snapshot.science.results["imports"].stdout)
}
