resource "sandbox_instance" "main" {
  image = "alpine:3.22"
}

data "sandbox_file" "release" {
  instance = sandbox_instance.main.id
  path     = "/etc/os-release"
}

output "release" {
  value = data.sandbox_file.release.content
}
