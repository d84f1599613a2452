data "sandbox_network_policy" "pypi" {
  name = "pypi"
}

resource "sandbox_template" "online" {
  name           = "online"
  extends        = "workspace"
  network_policy = data.sandbox_network_policy.pypi.spec
}
