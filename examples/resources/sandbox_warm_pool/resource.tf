provider "sandbox" {
  driver     = "kubernetes"
  kubernetes = { namespace = "sandboxes" }
}

resource "sandbox_warm_pool" "python" {
  name     = "python"
  template = "python"
  replicas = 3
}

# Claims a sandbox that is already running, and the pool starts another.
resource "sandbox_instance" "mine" {
  warm_pool = sandbox_warm_pool.python.name
}
