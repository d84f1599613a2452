terraform {
  required_providers {
    sandbox = { source = "sandbox-iac/sandbox" }
  }
}

# Every setting is optional. Without a bucket, snapshots stay on this machine.
provider "sandbox" {
  bucket = "s3://acme-sandboxes?region=eu-west-1"
}

resource "sandbox_snapshot" "science" {
  name           = "science"
  template       = "python"
  network_policy = yamlencode({ allowed_domains = ["pypi.org", "files.pythonhosted.org"] })
  steps          = [{ name = "deps", run = "pip install numpy" }]
}

resource "sandbox_command" "sum" {
  template = sandbox_snapshot.science.spec
  code     = "import numpy; print(numpy.arange(101).sum())"
}

output "sum" {
  value = sandbox_command.sum.stdout
}
