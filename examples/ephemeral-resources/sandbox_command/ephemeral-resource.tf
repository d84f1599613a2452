ephemeral "sandbox_command" "password" {
  template = "python"
  code     = "import secrets; print(secrets.token_hex(16), end='')"
}

# The password is in neither the plan nor the state.
resource "sandbox_command" "use" {
  template   = "python"
  secrets_wo = { PASSWORD = ephemeral.sandbox_command.password.stdout }
  code       = "import os; print(len(os.environ['PASSWORD']))"
}
