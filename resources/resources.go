// Package resources has one file for each resource. Each decodes its arguments, calls
// the engine and encodes the answer.
package resources

import (
	"context"
	"errors"
	"io/fs"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource"

	"github.com/hashicorp/terraform-plugin-framework/action"
	"github.com/hashicorp/terraform-plugin-framework/ephemeral"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/engine"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/tfschema"
)

// All lists the managed resources.
func All() []func() resource.Resource {
	return []func() resource.Resource{
		func() resource.Resource { return &snapshotBucket{base: base{name: "sandbox_snapshot_bucket"}} },
		func() resource.Resource { return &networkPolicy{named{base{name: "sandbox_network_policy"}}} },
		func() resource.Resource { return &template{named{base{name: "sandbox_template"}}} },
		func() resource.Resource { return &snapshot{named{base{name: "sandbox_snapshot"}}} },
		func() resource.Resource { return &snapshotAlias{named{base{name: "sandbox_snapshot_alias"}}} },
		func() resource.Resource { return &instance{base{name: "sandbox_instance"}} },
		func() resource.Resource { return &warmPool{base{name: "sandbox_warm_pool"}} },
		func() resource.Resource { return &process{base{name: "sandbox_process"}} },
		func() resource.Resource { return &file{base{name: "sandbox_file"}} },
		func() resource.Resource { return &gitCheckout{base{name: "sandbox_git_checkout"}} },
		func() resource.Resource { return &command{base{name: "sandbox_command"}} },
	}
}

// Ephemeral lists the ephemeral resources.
func Ephemeral() []func() ephemeral.EphemeralResource {
	return []func() ephemeral.EphemeralResource{
		func() ephemeral.EphemeralResource { return &ephemeralCommand{ephemeralBase{name: "sandbox_command"}} },
		func() ephemeral.EphemeralResource { return &ephemeralInstance{ephemeralBase{name: "sandbox_instance"}} },
	}
}

// Actions lists the actions.
func Actions() []func() action.Action {
	return []func() action.Action{func() action.Action { return &execAction{} }}
}

// base is what every resource has.
type base struct {
	name string
	// engine is nil during validation, which comes before the provider is configured.
	engine *engine.Engine
}

func (b *base) Metadata(_ context.Context, _ resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = b.name
}

func (b *base) Configure(_ context.Context, req resource.ConfigureRequest, _ *resource.ConfigureResponse) {
	b.engine, _ = req.ProviderData.(*engine.Engine)
}

// refreshedInside is refreshed for what lives in a sandbox, and is gone when that has ended.
func refreshedInside(ctx context.Context, resp *resource.ReadResponse, err error) bool {
	if engine.HasEnded(err) {
		err = fs.ErrNotExist
	}
	return refreshed(ctx, resp, err, fs.ErrNotExist)
}

// deletedInside reports the deletion of something in a sandbox. What is gone already is no error.
func deletedInside(diags *diag.Diagnostics, err error) {
	if !engine.HasEnded(err) && !errors.Is(err, fs.ErrNotExist) {
		tfschema.OK(diags, "Could not delete it from the sandbox", err)
	}
}

// refreshed settles a refresh that met err, and says whether there is something to store.
// Only the definite absence that gone names drops the resource from state.
func refreshed(ctx context.Context, resp *resource.ReadResponse, err error, gone ...error) bool {
	for _, absence := range gone {
		if errors.Is(err, absence) {
			resp.State.RemoveResource(ctx)
			return false
		}
	}
	return !errors.Is(err, engine.ErrPending) && tfschema.OK(&resp.Diagnostics, "Could not refresh", err)
}

// ephemeralBase is what every ephemeral resource has.
type ephemeralBase base

func (b *ephemeralBase) Metadata(_ context.Context, _ ephemeral.MetadataRequest, resp *ephemeral.MetadataResponse) {
	resp.TypeName = b.name
}

func (b *ephemeralBase) Configure(_ context.Context, req ephemeral.ConfigureRequest, _ *ephemeral.ConfigureResponse) {
	b.engine, _ = req.ProviderData.(*engine.Engine)
}
