package provider

import (
	"context"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/tfschema"
)

// frameworkServer is all that the framework's server implements, some of it optional in the protocol.
type frameworkServer interface {
	tfprotov6.ProviderServer
	tfprotov6.ActionServer
	tfprotov6.ListResourceServer
}

type server struct {
	frameworkServer
	provider *sandboxProvider
}

// NewServer returns the provider, ready to be served over protocol 6. It is also an io.Closer,
// to be closed once it is no longer served.
func NewServer(version string) tfprotov6.ProviderServer {
	p := &sandboxProvider{version: version}
	return server{providerserver.NewProtocol6(p)().(frameworkServer), p} // every test goes through here
}

func (s server) Close() error {
	if configured := s.provider.configured.Load(); configured != nil {
		configured.Close()
	}
	return nil
}

// PlanResourceChange lets sandbox_snapshot's image be the base as an argument and the
// snapshot as an attribute. Terraform allows a planned value to differ from the
// configuration only under the flag that it keeps for providers on the older SDK.
// Without it, `sandbox_snapshot.x.image` would silently be the base, with no step applied.
func (s server) PlanResourceChange(ctx context.Context, req *tfprotov6.PlanResourceChangeRequest) (*tfprotov6.PlanResourceChangeResponse, error) {
	ctx, overridden := tfschema.WatchOverrides(ctx)
	resp, err := s.frameworkServer.PlanResourceChange(ctx, req)
	if resp != nil {
		resp.UnsafeToUseLegacyTypeSystem = *overridden //nolint:staticcheck // see above
	}
	return resp, err
}

// ValidateActionConfig lets an action take secrets. The framework refuses every write-only
// argument of one as too new for the client, although any Terraform that has actions has those too.
func (s server) ValidateActionConfig(ctx context.Context, req *tfprotov6.ValidateActionConfigRequest) (*tfprotov6.ValidateActionConfigResponse, error) {
	resp, err := s.frameworkServer.ValidateActionConfig(ctx, req)
	if resp != nil {
		resp.Diagnostics = slices.DeleteFunc(resp.Diagnostics, func(d *tfprotov6.Diagnostic) bool { return d.Summary == "WriteOnly Attribute Not Allowed" })
	}
	return resp, err
}
