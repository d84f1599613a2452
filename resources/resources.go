// Package resources has one file for each resource. Each decodes its arguments, calls
// the engine and encodes the answer.
package resources

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/engine"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/tfschema"
)

// All lists the managed resources.
func All() []func() resource.Resource {
	return []func() resource.Resource{
		func() resource.Resource { return &snapshotBucket{base: base{name: "sandbox_snapshot_bucket"}} },
		func() resource.Resource { return &template{named{base{name: "sandbox_template"}}} },
		func() resource.Resource { return &snapshot{named{base{name: "sandbox_snapshot"}}} },
		func() resource.Resource { return &command{base{name: "sandbox_command"}} },
	}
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

// A timeoutReader is one of the methods of timeouts.Value.
type timeoutReader func(context.Context, time.Duration) (time.Duration, diag.Diagnostics)

// withTimeout applies a value of the timeouts attribute. There is no limit by default.
func withTimeout(ctx context.Context, diags *diag.Diagnostics, name string, read timeoutReader) (context.Context, context.CancelFunc) {
	limit, problems := read(ctx, 0)
	diags.Append(problems...)
	if limit <= 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("it took over the %s of timeouts.%s; raise that", limit, name))
}
