package resources

import (
	"context"
	"errors"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/engine"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/tfschema"
)

// planExport follows the plan of the digest. A copy that a refresh did not find is written again.
func (r *snapshot) planExport(model, prior snapshotModel) tfschema.IsolaExport {
	switch exports, err := r.engine.ExportsToIsola(); {
	case err == nil && !exports:
		return tfschema.IsolaExport{}
	case model.Digest.Equal(prior.Digest) && !prior.IsolaSnapshotName.IsNull():
		return prior.IsolaExport
	}
	return tfschema.IsolaExport{IsolaSnapshotName: types.StringUnknown(), IsolaImage: types.StringUnknown()}
}

// export only warns when it fails, since an error would taint a snapshot that is published.
// The nulls that it leaves make the next plan try again.
func (r *snapshot) export(ctx context.Context, diags *diag.Diagnostics, model *snapshotModel, from *bucket.Bucket, details bucket.Details) {
	if !model.IsolaSnapshotName.IsUnknown() {
		return
	}
	export, err := r.engine.ExportToIsola(ctx, from, details)
	model.IsolaExport = tfschema.EncodeIsolaExport(export)
	if err != nil {
		diags.AddWarning("Could not write the snapshot to isola.bucket", err.Error())
	}
}

// refreshExport asks the bucket and never Isola, whose record of a snapshot expires.
func (r *snapshot) refreshExport(ctx context.Context, diags *diag.Diagnostics, model *snapshotModel, from *bucket.Bucket, found engine.Inspection) {
	exports, pending := r.engine.ExportsToIsola()
	if pending != nil {
		return
	}
	var export engine.IsolaExport
	var err error
	switch name := model.IsolaSnapshotName.ValueString(); {
	case !exports || found.Status == engine.SnapshotIncomplete:
	case name == "": // as after an import
		export, err = r.engine.FindInIsola(ctx, from, found.Details)
	default:
		var stored bool
		if stored, err = r.engine.HasIsolaSnapshot(ctx, name); stored {
			return
		}
	}
	if !errors.Is(err, engine.ErrPending) && tfschema.OK(diags, "Could not refresh", err) {
		model.IsolaExport = tfschema.EncodeIsolaExport(export)
	}
}
