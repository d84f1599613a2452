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

# A web server that outlives the apply, and a sidecar that reaches it on localhost.
resource "sandbox_template" "web" {
  name              = "web"
  image             = var.image
  command           = ["httpd", "-f", "-p", "8080"]
  ready             = "nc localhost 8080"
  lifetime_seconds  = 3600
  ephemeral_storage = "100Mi"
  sidecars          = { client = { image = var.image } }
}

resource "sandbox_instance" "web" {
  template = sandbox_template.web.spec
  labels   = { example = "instance" }
}

resource "sandbox_file" "page" {
  instance = sandbox_instance.web.id
  path     = "/workspace/index.html"
  content  = "hello from the main container"
}

resource "sandbox_command" "fetch" {
  instance     = sandbox_file.page.instance
  container    = "client"
  run          = "wget -qO /tmp/page localhost:8080"
  output_files = ["/tmp/page"]
  triggers     = { page = sandbox_file.page.sha256 }
}

data "sandbox_instances" "ours" {
  labels     = { example = "instance" }
  depends_on = [sandbox_instance.web]
}

output "page" {
  value = sandbox_command.fetch.outputs["/tmp/page"]
}

output "statuses" {
  value = data.sandbox_instances.ours.instances[*].status
}
