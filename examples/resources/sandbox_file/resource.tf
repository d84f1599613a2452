resource "sandbox_instance" "main" {
  image = "alpine:3.22"
}

resource "sandbox_file" "settings" {
  instance = sandbox_instance.main.id
  path     = "/etc/app/settings.json"
  content  = jsonencode({ debug = true })
  mode     = "0600"
}
