# Bakes a Go project's modules and a warm build cache into a snapshot, then builds and runs the
# project from it with no network. Only an edit of go.mod or go.sum bakes again.
terraform {
  required_providers {
    sandbox = { source = "sandbox-iac/sandbox" }
  }
}

variable "image" {
  description = "An image with Go."
  type        = string
  default     = "golang:1.26"
}

resource "sandbox_snapshot" "go" {
  name = "go-toolchain"

  # The root stays writable, since Go adds to its build cache.
  template = yamlencode({
    image                   = var.image
    user                    = "nobody"
    working_dir             = "/workspace"
    memory                  = "2Gi"
    command_timeout_seconds = 600
    env                     = { GOCACHE = "/var/cache/go/build", GOMODCACHE = "/var/cache/go/modules", CGO_ENABLED = "0" }
  })

  # The proxy redirects to storage.googleapis.com for some large modules. Add it if the bake asks.
  network_policy = yamlencode({ allowed_domains = ["proxy.golang.org"] })

  steps = [
    { name = "cache", run = "mkdir -p /var/cache/go && chown nobody /var/cache/go" },
    {
      name = "modules"
      user = "nobody"
      files = {
        "/tmp/project/go.mod" = "${path.module}/project/go.mod"
        "/tmp/project/go.sum" = "${path.module}/project/go.sum"
      }
      # List the packages that are slow to compile, or std for the whole standard library.
      run = <<-SH
        cd /tmp/project
        go mod download
        go build fmt golang.org/x/mod/semver
      SH
    },
  ]
}

resource "sandbox_command" "run" {
  template = sandbox_snapshot.go.spec
  files    = { "/workspace" = "${path.module}/project" }
  run      = "go run . v1.10.0 v1.2.0 v1.9.1"
}

output "sorted" {
  value = trimspace(sandbox_command.run.stdout)
}
