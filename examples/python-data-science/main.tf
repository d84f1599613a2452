# Bakes requirements.txt into a snapshot, then runs an analysis from it with no network.
# An edit in analysis/ reruns only the analysis.
terraform {
  required_providers {
    sandbox = { source = "sandbox-iac/sandbox" }
  }
}

variable "image" {
  description = "An image with Python and pip."
  type        = string
  default     = "python:3.12-slim"
}

resource "sandbox_snapshot" "science" {
  name = "data-science"
  template = yamlencode({
    extends = "python"
    image   = var.image
    memory  = "1Gi"
    env = {
      # OpenBLAS starts a thread for each of the host's cores, whatever the CPU limit is.
      OPENBLAS_NUM_THREADS = "1"
      # Libraries keep caches in the home directory, and nobody has none.
      HOME = "/tmp"
    }
  })

  network_policy = yamlencode({ allowed_domains = ["pypi.org", "files.pythonhosted.org"] })

  steps = [{
    name  = "requirements"
    files = { "/tmp/requirements.txt" = "${path.module}/requirements.txt" }
    run   = "pip install --no-cache-dir --disable-pip-version-check -r /tmp/requirements.txt"
  }]

  checks = [{ name = "imports", code = "import numpy" }]
}

resource "sandbox_command" "trend" {
  template     = sandbox_snapshot.science.spec
  files        = { "/workspace" = "${path.module}/analysis" }
  argv         = ["python3", "trend.py", "sales.csv", "trend.json"]
  output_files = ["/workspace/trend.json"]
}

output "trend" {
  value = jsondecode(sandbox_command.trend.outputs["/workspace/trend.json"])
}
