package tfschema

import (
	"cmp"
	"context"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

// Secrets is the write-only arguments. Only the configuration has them: in a plan or a state they are null.
type Secrets struct {
	SecretEnv   types.Map `tfsdk:"secrets_wo"`
	SecretFiles types.Map `tfsdk:"secret_files_wo"`
}

// SecretsAttributes is the schema of Secrets. An ephemeral resource stores nothing, and may not be writeOnly.
func SecretsAttributes(forWhom string, writeOnly bool) Attributes {
	const promise = " Values have at least 6 bytes, are masked in output and are never stored, so changing one plans nothing."
	env := Optional.StringMap("Secret environment variables for " + forWhom + "." + promise)
	files := Optional.StringMap("Secret files for " + forWhom + ", as path to content. They are there only while the command runs." + promise)
	env.Sensitive, env.WriteOnly, files.Sensitive, files.WriteOnly = true, writeOnly, true, writeOnly
	return Attributes{"secrets_wo": env, "secret_files_wo": files}
}

// NoSecrets is what a plan or a state must hold.
func NoSecrets() Secrets {
	return Secrets{SecretEnv: types.MapNull(types.StringType), SecretFiles: types.MapNull(types.StringType)}
}

// KeysKnown reports whether the names and paths are, whatever the values.
func (m Secrets) KeysKnown() bool { return !m.SecretEnv.IsUnknown() && !m.SecretFiles.IsUnknown() }

// Decode reads a null value as an empty one, which is refused only when something is to run with it.
func (m Secrets) Decode(d *Decoder) spec.Secrets {
	values := func(written types.Map) map[string]string {
		decoded := map[string]string{}
		for key, value := range d.NullableMap(written) {
			decoded[key] = *cmp.Or(value, new(string))
		}
		return decoded
	}
	return spec.Secrets{Env: values(m.SecretEnv), Files: values(m.SecretFiles)}
}

// WrittenSecrets reads the arguments from the configuration.
func WrittenSecrets(ctx context.Context, diags *diag.Diagnostics, config tfsdk.Config) (written Secrets) {
	diags.Append(config.GetAttribute(ctx, path.Root("secrets_wo"), &written.SecretEnv)...)
	diags.Append(config.GetAttribute(ctx, path.Root("secret_files_wo"), &written.SecretFiles)...)
	return written
}

// SecretsIn is WrittenSecrets, decoded.
func SecretsIn(ctx context.Context, diags *diag.Diagnostics, config tfsdk.Config) spec.Secrets {
	return WrittenSecrets(ctx, diags, config).Decode(new(Decoder))
}
