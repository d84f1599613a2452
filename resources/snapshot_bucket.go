package resources

import (
	"cmp"
	"context"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/planmodifier"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringplanmodifier"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/engine"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/tfschema"
)

type snapshotBucket struct{ base }

var (
	_ resource.ResourceWithValidateConfig = (*snapshotBucket)(nil)
	_ resource.ResourceWithModifyPlan     = (*snapshotBucket)(nil)
	_ resource.ResourceWithImportState    = (*snapshotBucket)(nil)
)

type snapshotBucketModel struct {
	URL          types.String `tfsdk:"url"`
	CacheTTLDays types.Int64  `tfsdk:"cache_ttl_days"`
	ForceDestroy types.Bool   `tfsdk:"force_destroy"`

	IsolaHelmValues types.String `tfsdk:"isola_helm_values"`
}

func (m *snapshotBucketModel) compute() {
	m.IsolaHelmValues = tfschema.OptionalString(engine.IsolaHelmValues(m.URL.ValueString()))
}

func (r *snapshotBucket) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	const moved = "Another location is another bucket."
	url := tfschema.Required.String("Where the bucket is: `file://`, `s3://`, `gs://`, `azblob://` or `oci://HOST/REPOSITORY`. It holds no credential.")
	url.PlanModifiers = []planmodifier.String{stringplanmodifier.RequiresReplaceIf(
		func(_ context.Context, req planmodifier.StringRequest, resp *stringplanmodifier.RequiresReplaceIfFuncResponse) {
			resp.RequiresReplace = !bucket.Same(req.PlanValue.ValueString(), req.StateValue.ValueString())
		}, moved, moved)}
	resp.Schema = tfschema.Attributes{
		"url":            url,
		"cache_ttl_days": tfschema.Optional.Int64("How long a cached step stays after its last use. Default 14."),
		"force_destroy":  tfschema.Optional.Bool("Destroy the bucket's contents even while it holds names. Default `false`."),

		"isola_helm_values": tfschema.Computed.String("YAML that makes Isola's chart keep its snapshots in this bucket, without credentials. Null for a directory or a registry."),
	}.Resource("A place for snapshots, templates and the step cache. It is created if it is missing. Destroy removes only what this provider put there.")
}

func (r *snapshotBucket) ValidateConfig(ctx context.Context, req resource.ValidateConfigRequest, resp *resource.ValidateConfigResponse) {
	var model snapshotBucketModel
	resp.Diagnostics.Append(req.Config.Get(ctx, &model)...)
	var d tfschema.Decoder
	d.Checked("url", model.URL, tfschema.CheckBucket)
	d.AtLeast("cache_ttl_days", model.CacheTTLDays, 0)
	d.Report(&resp.Diagnostics)
}

// ModifyPlan plans no change of its own, not even for a state from before isola_helm_values.
func (r *snapshotBucket) ModifyPlan(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	var model snapshotBucketModel
	if !req.Plan.Raw.IsNull() && tfschema.Collect(&resp.Diagnostics, req.Plan.Get(ctx, &model)) && model.IsolaHelmValues.IsUnknown() && !model.URL.IsUnknown() {
		model.compute()
		resp.Diagnostics.Append(resp.Plan.Set(ctx, model)...)
	}
}

func (r *snapshotBucket) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	r.prepare(ctx, &resp.Diagnostics, req.Plan, &resp.State)
}

func (r *snapshotBucket) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	r.prepare(ctx, &resp.Diagnostics, req.Plan, &resp.State)
}

func (r *snapshotBucket) prepare(ctx context.Context, diags *diag.Diagnostics, plan tfsdk.Plan, state *tfsdk.State) {
	var model snapshotBucketModel
	if !tfschema.Collect(diags, plan.Get(ctx, &model)) {
		return
	}
	opened, err := r.engine.Bucket(model.URL.ValueString())
	if err == nil {
		err = opened.Prepare(ctx)
	}
	if err == nil {
		days := new(tfschema.Decoder).AtLeast("cache_ttl_days", model.CacheTTLDays, 0)
		err = opened.SetCacheTTLDays(ctx, *cmp.Or(days, new(bucket.DefaultCacheTTLDays)))
	}
	if tfschema.OK(diags, "Could not prepare the bucket", err) {
		model.compute()
		diags.Append(state.Set(ctx, model)...)
	}
}

func (r *snapshotBucket) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var model snapshotBucketModel
	if !tfschema.Collect(&resp.Diagnostics, req.State.Get(ctx, &model)) {
		return
	}
	exists, days := false, 0
	opened, err := r.engine.Bucket(model.URL.ValueString())
	if err == nil {
		exists, err = opened.Exists(ctx)
	}
	if err == nil && !exists {
		err = bucket.ErrNotFound
	} else if err == nil {
		days, err = opened.CacheTTLDays(ctx)
	}
	if refreshed(ctx, resp, err, bucket.ErrNotFound) {
		model.compute()
		model.CacheTTLDays = tfschema.RefreshedInt(model.CacheTTLDays, days, bucket.DefaultCacheTTLDays)
		resp.Diagnostics.Append(resp.State.Set(ctx, model)...)
	}
}

func (r *snapshotBucket) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	var model snapshotBucketModel
	if !tfschema.Collect(&resp.Diagnostics, req.State.Get(ctx, &model)) {
		return
	}
	opened, err := r.engine.Bucket(model.URL.ValueString())
	if err == nil {
		err = opened.Destroy(ctx, model.ForceDestroy.ValueBool())
	}
	tfschema.OK(&resp.Diagnostics, "Could not destroy the bucket", err)
}

func (r *snapshotBucket) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	if tfschema.OK(&resp.Diagnostics, "The import ID must be the bucket's URL", tfschema.CheckBucket(req.ID)) {
		resource.ImportStatePassthroughID(ctx, path.Root("url"), req, resp)
	}
}
