// Package provider is the provider's own schema, and the list of what it offers.
package provider

import (
	"context"
	"sync/atomic"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/provider"
	"github.com/hashicorp/terraform-plugin-framework/resource"

	"github.com/hashicorp/terraform-plugin-framework/action"
	"github.com/hashicorp/terraform-plugin-framework/ephemeral"

	"github.com/sandbox-iac/terraform-provider-sandbox/datasources"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/engine"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/tfschema"
	"github.com/sandbox-iac/terraform-provider-sandbox/resources"
)

type sandboxProvider struct {
	version string
	// configured is the latest engine, to be closed.
	configured atomic.Pointer[engine.Engine]
}

var (
	_ provider.ProviderWithEphemeralResources = (*sandboxProvider)(nil)
	_ provider.ProviderWithActions            = (*sandboxProvider)(nil)
)

func (p *sandboxProvider) Metadata(_ context.Context, _ provider.MetadataRequest, resp *provider.MetadataResponse) {
	resp.TypeName, resp.Version = "sandbox", p.version
}

func (p *sandboxProvider) Configure(ctx context.Context, req provider.ConfigureRequest, resp *provider.ConfigureResponse) {
	var model settings
	if !tfschema.Collect(&resp.Diagnostics, req.Config.Get(ctx, &model)) {
		return
	}
	configured, err := engine.New(model.decode(ctx))
	if tfschema.OK(&resp.Diagnostics, "Invalid provider settings", err) {
		p.configured.Store(configured)
		resp.ResourceData, resp.DataSourceData, resp.EphemeralResourceData, resp.ActionData = configured, configured, configured, configured
	}
}

func (p *sandboxProvider) Resources(context.Context) []func() resource.Resource {
	return resources.All()
}

func (p *sandboxProvider) DataSources(context.Context) []func() datasource.DataSource {
	return datasources.All()
}

func (p *sandboxProvider) EphemeralResources(context.Context) []func() ephemeral.EphemeralResource {
	return resources.Ephemeral()
}

func (p *sandboxProvider) Actions(context.Context) []func() action.Action { return resources.Actions() }
