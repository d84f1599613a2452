package resources

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework-timeouts/resource/timeouts"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/engine"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/tfschema"
)

type instance struct{ base }

var (
	_ resource.ResourceWithValidateConfig = (*instance)(nil)
	_ resource.ResourceWithModifyPlan     = (*instance)(nil)
	_ resource.ResourceWithImportState    = (*instance)(nil)
)

// startedInstance is what the instance resource and its ephemeral twin share.
type startedInstance struct {
	origin
	WarmPool     types.String `tfsdk:"warm_pool"`
	Labels       types.Map    `tfsdk:"labels"`
	WaitForReady types.Bool   `tfsdk:"wait_for_ready"`
	tfschema.Instance
}

func startedInstanceAttributes() tfschema.Attributes {
	return originAttributes("the sandbox").With(tfschema.InstanceAttributes(tfschema.Computed)).With(tfschema.Attributes{
		"warm_pool":      tfschema.Optional.String("The `name` of a `sandbox_warm_pool` to claim from, on Kubernetes. Set one of `template`, `image` and `warm_pool`."),
		"labels":         tfschema.Optional.StringMap("Tags for `data.sandbox_instances` and `sandboxctl ls` to filter by."),
		"wait_for_ready": tfschema.Optional.Bool("Wait until the template's `ready` script passes. Default `true`."),
	})
}

// decode validates as well. known says whether the job has its template or its pool.
func (m startedInstance) decode(d *tfschema.Decoder) (job engine.InstanceJob, known bool) {
	d.ExactlyOne(append(m.alternatives(), tfschema.Alternative{Name: "warm_pool", Value: m.WarmPool})...)
	job = engine.InstanceJob{Pool: d.Checked("warm_pool", m.WarmPool, spec.CheckName), Labels: d.Labels(m.Labels), WaitForReady: m.WaitForReady.IsNull() || m.WaitForReady.ValueBool()}
	if template := m.resolve(d); template != nil {
		job.Template, known = *template, true
	}
	return job, known || job.Pool != ""
}

type instanceModel struct {
	startedInstance
	Termination types.Object   `tfsdk:"snapshot_on_termination"`
	Timeouts    timeouts.Value `tfsdk:"timeouts"`
}

func terminationAttributes() tfschema.Attributes {
	return tfschema.AddressAttributes().With(tfschema.Attributes{"bucket": tfschema.Optional.String("The bucket's URL. Default: the provider's.")})
}

func (r *instance) Schema(ctx context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema = startedInstanceAttributes().With(tfschema.Attributes{
		"snapshot_on_termination": tfschema.Optional.Object(
			"A snapshot to publish the sandbox's files under when it is destroyed or replaced. Expiry then keeps the files until that happens.", terminationAttributes()),
		"timeouts": timeoutsAttribute(ctx, timeouts.Opts{
			CreateDescription: "How long the sandbox may take to start and get ready.",
			DeleteDescription: "How long its deletion may take, `snapshot_on_termination` included. A change counts once it has been applied.",
		}),
	}).Resource("A running sandbox that outlives the apply. A change of its template or policy replaces it, and one that has expired or died is planned anew.")
}

func (m instanceModel) decode(ctx context.Context, diags *diag.Diagnostics) (job engine.InstanceJob, known bool) {
	var d tfschema.Decoder
	job, known = m.startedInstance.decode(&d)
	job.Lasting = true
	if target := tfschema.Object[tfschema.Address](ctx, &d, m.Termination); target != nil {
		target.Validate(&d, "snapshot_on_termination")
		job.Termination = &driver.SnapshotTarget{Name: target.Name.ValueString(), Bucket: target.Bucket.ValueString()}
	}
	return job, d.Report(diags) && known
}

func (r *instance) ValidateConfig(ctx context.Context, req resource.ValidateConfigRequest, resp *resource.ValidateConfigResponse) {
	var model instanceModel
	if tfschema.Collect(&resp.Diagnostics, req.Config.Get(ctx, &model)) {
		model.decode(ctx, &resp.Diagnostics)
	}
}

// ModifyPlan compares specs, so that another spelling of the same template replaces nothing.
// A sandbox that has ended is replaced rather than dropped, which lets destroy save its files.
func (r *instance) ModifyPlan(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	diags := &resp.Diagnostics
	var model, prior instanceModel
	if req.Plan.Raw.IsNull() || !tfschema.Collect(diags, req.Config.Get(ctx, &model)) {
		return
	}
	if !req.State.Raw.IsNull() {
		diags.Append(req.State.Get(ctx, &prior)...)
	}
	job, known := model.decode(ctx, diags)
	// A claimed sandbox keeps the version that it got.
	same := prior.Spec.ValueString() == job.Template.Spec() || (job.Pool != "" && job.Pool == prior.WarmPool.ValueString())
	if known && same && prior.Status.ValueString() == string(driver.Running) {
		model.Instance = prior.Instance
		diags.Append(resp.Plan.Set(ctx, model)...)
		return
	}
	tfschema.Recompute(diags, req.Config, &resp.Plan)
	if !model.WarmPool.IsNull() {
		tfschema.OK(diags, "There are no warm pools", r.engine.CheckPools())
	} else if known {
		diags.Append(resp.Plan.SetAttribute(ctx, path.Root("spec"), job.Template.Spec())...)
		warning, err := r.engine.CheckRunnable(ctx, driver.Demand{Template: job.Template, Purpose: driver.ForInstance})
		tfschema.Enforceable(diags, warning, err)
	}
	if !req.State.Raw.IsNull() && !model.Termination.Equal(prior.Termination) {
		diags.AddAttributeWarning(path.Root("snapshot_on_termination"), "The old instance keeps its old setting",
			"This plan replaces the instance, and the change of snapshot_on_termination applies only to the new one. "+
				"To save the old one's files under the new setting, first run:\n\n  sandboxctl --bucket BUCKET rm --snapshot NAME "+prior.ID.ValueString())
	}
	if resp.RequiresReplace.Append(path.Root("spec")); prior.Status.ValueString() != string(driver.Running) {
		resp.RequiresReplace.Append(path.Root("status"))
	}
}

func (r *instance) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var model instanceModel
	if !tfschema.Collect(&resp.Diagnostics, req.Plan.Get(ctx, &model)) {
		return
	}
	job, ok := model.decode(ctx, &resp.Diagnostics)
	starting, cancel := withTimeout(ctx, &resp.Diagnostics, "create", model.Timeouts.Create)
	defer cancel()
	if !ok {
		return
	}
	info, err := r.engine.StartInstance(starting, job)
	if tfschema.OK(&resp.Diagnostics, "Could not start the sandbox", err) {
		model.Instance = tfschema.EncodeInstance(engine.Instance{Info: info})
		resp.Diagnostics.Append(resp.State.Set(ctx, model)...)
	}
}

func (r *instance) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var model instanceModel
	if !tfschema.Collect(&resp.Diagnostics, req.State.Get(ctx, &model)) {
		return
	}
	found, err := r.engine.Instance(ctx, model.ID.ValueString())
	if !refreshed(ctx, resp, err, driver.ErrNotFound) {
		return
	}
	if model.Spec.IsNull() { // it is being imported
		if model.Template = types.StringValue(found.Metadata.Template.Spec()); found.Metadata.Pool != "" {
			model.Template, model.WarmPool = types.StringNull(), types.StringValue(found.Metadata.Pool)
		}
		if target := found.Metadata.Termination; target != nil {
			var problems diag.Diagnostics
			model.Termination, problems = types.ObjectValueFrom(ctx, model.Termination.AttributeTypes(ctx),
				tfschema.Address{Name: types.StringValue(target.Name), Bucket: types.StringValue(target.Bucket)})
			resp.Diagnostics.Append(problems...)
		}
	}
	model.Instance, model.Labels = tfschema.EncodeInstance(found), tfschema.RefreshedMap(model.Labels, found.Metadata.Labels)
	resp.Diagnostics.Append(resp.State.Set(ctx, model)...)
}

func (r *instance) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	var model instanceModel
	if !tfschema.Collect(&resp.Diagnostics, req.Plan.Get(ctx, &model)) {
		return
	}
	job, ok := model.decode(ctx, &resp.Diagnostics)
	if ok && tfschema.OK(&resp.Diagnostics, "Could not update the sandbox", r.engine.UpdateInstance(ctx, model.ID.ValueString(), job)) {
		resp.Diagnostics.Append(resp.State.Set(ctx, model)...)
	}
}

func (r *instance) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	var model instanceModel
	if !tfschema.Collect(&resp.Diagnostics, req.State.Get(ctx, &model)) {
		return
	}
	ctx, cancel := withTimeout(ctx, &resp.Diagnostics, "delete", model.Timeouts.Delete)
	defer cancel()
	tfschema.OK(&resp.Diagnostics, "Could not delete the sandbox", r.engine.DeleteInstance(ctx, model.ID.ValueString(), nil, warnTo(&resp.Diagnostics)))
}

func (r *instance) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	if tfschema.OK(&resp.Diagnostics, "The import ID must be one that `sandboxctl ls` shows", engine.CheckID(req.ID)) {
		resource.ImportStatePassthroughID(ctx, path.Root("id"), req, resp)
	}
}
