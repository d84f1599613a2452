data "sandbox_snapshots" "all" {}

output "images" {
  value = { for snapshot in data.sandbox_snapshots.all.snapshots : snapshot.name => snapshot.image }
}
