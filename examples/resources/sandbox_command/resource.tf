# Runs in a throwaway sandbox, as nobody and with no network.
resource "sandbox_command" "total" {
  template     = "python"
  inline_files = { "/tmp/prices.json" = jsonencode([3, 5, 8]) }
  output_files = ["/tmp/total.txt"]

  code = <<-PYTHON
    import json, pathlib
    prices = json.loads(pathlib.Path("/tmp/prices.json").read_text())
    pathlib.Path("/tmp/total.txt").write_text(str(sum(prices)))
    print(len(prices), "prices")
  PYTHON
}

output "printed" {
  value = sandbox_command.total.stdout
}

output "total" {
  value = sandbox_command.total.outputs["/tmp/total.txt"]
}
