# Bakes the packages of a lock file into a snapshot, then runs JavaScript from it with no network.
terraform {
  required_providers {
    sandbox = { source = "sandbox-iac/sandbox" }
  }
}

variable "image" {
  description = "An image with Node.js and npm."
  type        = string
  default     = "node:22-slim"
}

resource "sandbox_snapshot" "node" {
  name     = "node-packages"
  template = yamlencode({ extends = "node", image = var.image })

  network_policy = yamlencode({ allowed_domains = ["registry.npmjs.org"] })

  # Both require and import look in /node_modules from any directory. npm's cache goes in /tmp,
  # which a snapshot leaves out.
  steps = [{
    name = "packages"
    files = {
      "/opt/packages/package.json"      = "${path.module}/package.json"
      "/opt/packages/package-lock.json" = "${path.module}/package-lock.json"
    }
    run = <<-SH
      cd /opt/packages
      npm ci --omit=dev --no-audit --no-update-notifier --cache /tmp/npm
      ln -s /opt/packages/node_modules /node_modules
    SH
  }]

  checks = [{ name = "loads", code = "require('semver')" }]
}

resource "sandbox_command" "newest" {
  template = sandbox_snapshot.node.spec
  files    = { "/workspace" = "${path.module}/app" }
  argv     = ["node", "newest.mjs", "^1.2"]
  stdin    = jsonencode(["1.2.0", "1.10.1", "1.9.4", "2.0.0"])
}

output "newest" {
  value = trimspace(sandbox_command.newest.stdout)
}
