variable "instance_id" {
  description = "From another stack, or from `sandboxctl ls`."
  type        = string
}

data "sandbox_instance" "theirs" {
  id = var.instance_id
}

output "running" {
  value = [for process in data.sandbox_instance.theirs.processes : process.command if process.running]
}
