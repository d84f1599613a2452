data "sandbox_snapshot" "science" {
  name = "science"
}

resource "sandbox_command" "version" {
  template = data.sandbox_snapshot.science.spec
  code     = "import numpy; print(numpy.__version__)"
}

output "digests" {
  value = data.sandbox_snapshot.science.versions[*].digest
}
