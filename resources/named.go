package resources

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/tfschema"
)

// named is what every resource with a name in a bucket has.
type named struct{ base }

func (n *named) open(diags *diag.Diagnostics, at tfschema.Address) (*bucket.Bucket, bool) {
	opened, err := n.engine.Bucket(at.Bucket.ValueString())
	return opened, tfschema.OK(diags, "Could not open the bucket", err)
}

type attributeReader interface {
	GetAttribute(ctx context.Context, at path.Path, target any) diag.Diagnostics
}

func addressIn(ctx context.Context, diags *diag.Diagnostics, from attributeReader) (at tfschema.Address) {
	diags.Append(from.GetAttribute(ctx, path.Root("name"), &at.Name)...)
	diags.Append(from.GetAttribute(ctx, path.Root("bucket"), &at.Bucket)...)
	return at
}

// planAddress fills in the default bucket, and replaces the resource when its address
// changes. Another spelling of the same bucket is no change.
func (n *named) planAddress(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) tfschema.Address {
	planned := addressIn(ctx, &resp.Diagnostics, req.Config)
	var prior tfschema.Address
	if !req.State.Raw.IsNull() {
		prior = addressIn(ctx, &resp.Diagnostics, req.State)
	}
	if planned.Bucket.IsNull() {
		// A default that is not known yet is taken to be the last one, rather than destroy on a guess.
		url, _ := n.engine.BucketURL("")
		planned.Bucket = tfschema.StringOrUnknown(cmp.Or(url, prior.Bucket.ValueString()))
	}
	if req.State.Raw.IsNull() {
		return planned
	}
	if !planned.Name.Equal(prior.Name) {
		resp.RequiresReplace.Append(path.Root("name"))
	}
	if !bucket.Same(planned.Bucket.ValueString(), prior.Bucket.ValueString()) {
		resp.RequiresReplace.Append(path.Root("bucket"))
	}
	return planned
}

func (n *named) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	url, name, nameErr := spec.ParseImportID(req.ID)
	url, err := n.engine.BucketURL(url)
	if !tfschema.OK(&resp.Diagnostics, "The import ID must be NAME or BUCKET#NAME", cmp.Or(err, tfschema.CheckBucket(url), nameErr)) {
		return
	}
	resp.Diagnostics.Append(resp.State.SetAttribute(ctx, path.Root("name"), types.StringValue(name))...)
	resp.Diagnostics.Append(resp.State.SetAttribute(ctx, path.Root("bucket"), types.StringValue(url))...)
}

// published reports the outcome of a write. A name that is taken gets the line that imports it.
func (n *named) published(diags *diag.Diagnostics, summary string, at tfschema.Address, err error) bool {
	if errors.Is(err, bucket.ErrExists) {
		name := at.Name.ValueString()
		err = fmt.Errorf("%w. Choose another name, or take this one over with:\n\n  terraform import %s.%s '%s'",
			err, n.name, strings.ReplaceAll(name, ".", "_"), spec.ImportID(at.Bucket.ValueString(), name))
	}
	return tfschema.OK(diags, summary, err)
}

func warnTo(diags *diag.Diagnostics) func(string) {
	return func(warning string) { diags.AddWarning("Published, with a problem", warning) }
}

func (n *named) delete(ctx context.Context, diags *diag.Diagnostics, state tfsdk.State, kind bucket.Kind) {
	at := addressIn(ctx, diags, state)
	if from, ok := n.open(diags, at); ok {
		tfschema.OK(diags, "Could not delete "+at.Name.String(), n.engine.Delete(ctx, from, kind, at.Name.ValueString()))
	}
}
