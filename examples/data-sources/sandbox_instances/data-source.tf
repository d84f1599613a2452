data "sandbox_instances" "data_team" {
  labels = { team = "data" }
}

output "statuses" {
  value = { for instance in data.sandbox_instances.data_team.instances : instance.id => instance.status }
}
