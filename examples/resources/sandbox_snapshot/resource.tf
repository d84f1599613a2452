resource "sandbox_snapshot" "science" {
  name     = "science"
  template = "python"

  # For the steps alone. Sandboxes of the snapshot keep the template's policy: no network.
  network_policy = yamlencode({ allowed_domains = ["pypi.org", "files.pythonhosted.org"] })

  # Each step is a cached layer, so an edit of the second does not install numpy again.
  steps = [
    { name = "deps", run = "pip install --no-cache-dir numpy" },
    { name = "data", inline_files = { "/data/prices.txt" = "3 5 8" } },
  ]

  # The name moves only if these pass.
  checks = [{ name = "imports", code = "import numpy" }]
}

resource "sandbox_command" "total" {
  template = sandbox_snapshot.science.spec
  code     = "import numpy; print(numpy.loadtxt('/data/prices.txt').sum())"
}
