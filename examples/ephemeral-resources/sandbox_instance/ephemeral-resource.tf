ephemeral "sandbox_instance" "scratch" {
  template = "workspace"
}

ephemeral "sandbox_command" "write" {
  instance = ephemeral.sandbox_instance.scratch.id
  run      = "head -c 24 /dev/urandom | base64 >key"
}

# The same sandbox, so the file is there.
ephemeral "sandbox_command" "read" {
  instance   = ephemeral.sandbox_instance.scratch.id
  run        = "cat key"
  depends_on = [ephemeral.sandbox_command.write]
}
