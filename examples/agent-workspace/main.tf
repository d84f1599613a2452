# A lasting sandbox with a repository checked out, for a coding agent to work in.
#
#   export TF_VAR_url=https://git.example.com/acme/app.git TF_VAR_token=...
#   terraform apply
#   sandboxctl exec -it "$(terraform output -raw instance)" -- sh
#   sandboxctl exec "$(terraform output -raw instance)" -- git diff "$(terraform output -raw base_commit)" >work.patch
#   terraform destroy   # keeps the files, as the snapshot agent-work
terraform {
  required_providers {
    sandbox = { source = "sandbox-iac/sandbox" }
  }
}

variable "image" {
  description = "An image with git, and whatever else the agent needs."
  type        = string
  default     = "python:3.12"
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

variable "allowed_domains" {
  description = "What the agent may reach, such as its model's API and a package index."
  type        = list(string)
  default     = []
}

resource "sandbox_instance" "workspace" {
  template = yamlencode({
    image             = var.image
    user              = "1000:1000"
    working_dir       = "/workspace"
    env               = { HOME = "/tmp" }
    cpu               = "2"
    memory            = "4Gi"
    ephemeral_storage = "10Gi"
    lifetime_seconds  = 8 * 3600
  })
  network_policy          = yamlencode({ allowed_domains = var.allowed_domains })
  snapshot_on_termination = { name = "agent-work" }
}

# The provider fetches, so the agent never sees the token and cannot push.
resource "sandbox_git_checkout" "project" {
  instance   = sandbox_instance.workspace.id
  url        = var.url
  token_wo   = var.token
  path       = "/workspace"
  branch     = "agent/work"
  user_name  = "Coding agent"
  user_email = "agent@example.com"
}

output "instance" {
  value = sandbox_instance.workspace.id
}

output "base_commit" {
  value = sandbox_git_checkout.project.fetched_commit
}

output "has_uncommitted_changes" {
  value = sandbox_git_checkout.project.dirty
}
