# Three sandboxes kept ready on Kubernetes, and an instance that claims one. The cluster needs
# Agent Sandbox, and the account the Role in ../kubernetes/rbac.yaml.
terraform {
  required_providers {
    sandbox = { source = "sandbox-iac/sandbox" }
  }
}

variable "image" {
  description = "An image with BusyBox."
  type        = string
  default     = "alpine:3.22"
}

variable "registry" {
  description = "A repository that you can push to and the nodes can pull from."
  type        = string
}

provider "sandbox" {
  driver     = "kubernetes"
  kubernetes = { registry = var.registry }
}

resource "sandbox_snapshot" "greeter" {
  name     = "greeter"
  template = yamlencode({ extends = "shell", image = var.image, working_dir = "/workspace" })
  steps    = [{ name = "greeting", run = "echo hello >greeting" }]
}

resource "sandbox_warm_pool" "greeter" {
  name     = "greeter"
  template = sandbox_snapshot.greeter.spec
  replicas = 3
}

resource "sandbox_instance" "mine" {
  warm_pool = sandbox_warm_pool.greeter.name
}

resource "sandbox_command" "greet" {
  instance = sandbox_instance.mine.id
  run      = "cat greeting"
}

output "greeting" {
  value = sandbox_command.greet.stdout
}
