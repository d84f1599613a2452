data "sandbox_templates" "data_team" {
  labels = { team = "data" }
}

output "names" {
  value = data.sandbox_templates.data_team.names
}
