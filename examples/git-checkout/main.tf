terraform {
  required_providers {
    sandbox = { source = "sandbox-iac/sandbox" }
  }
}

variable "image" {
  description = "An image with BusyBox."
  type        = string
  default     = "busybox:stable"
}

variable "url" {
  description = "A repository's HTTPS URL."
  type        = string
}

variable "token" {
  description = "A token that may read it. Being ephemeral, it is in no plan or state."
  type        = string
  ephemeral   = true
  default     = null
}

# The sandbox has no network and no git, and never sees the token.
resource "sandbox_instance" "workspace" {
  image = var.image
}

resource "sandbox_git_checkout" "project" {
  instance   = sandbox_instance.workspace.id
  url        = var.url
  path       = "/workspace/project"
  branch     = "agent/work"
  user_name  = "Sandbox"
  user_email = "sandbox@example.com"
  token_wo   = var.token
}

resource "sandbox_command" "list" {
  instance = sandbox_instance.workspace.id
  cwd      = sandbox_git_checkout.project.path
  run      = "ls"
  triggers = { commit = sandbox_git_checkout.project.fetched_commit }
}

output "instance" {
  value = sandbox_instance.workspace.id
}

output "checkout" {
  value = { commit = sandbox_git_checkout.project.commit, dirty = sandbox_git_checkout.project.dirty }
}

output "files" {
  value = sandbox_command.list.stdout
}
