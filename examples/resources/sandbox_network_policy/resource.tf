resource "sandbox_network_policy" "pypi" {
  name            = "pypi"
  description     = "The Python Package Index, over HTTPS."
  allowed_domains = ["pypi.org", "*.pythonhosted.org"]
  allowed_ports   = [443]
}

resource "sandbox_snapshot" "science" {
  name           = "science"
  template       = "python"
  network_policy = sandbox_network_policy.pypi.spec
  steps          = [{ name = "deps", run = "pip install numpy" }]
}
