package resources

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/hashicorp/terraform-plugin-framework/diag"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/scratch"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/tfschema"
)

// ownerKey holds, in private state, the random ID under which a resource writes its name.
const ownerKey = "owner"

func loadOwner(ctx context.Context, private privateState) (owner string) {
	data, _ := private.GetKey(ctx, ownerKey) // fails only for a reserved key
	_ = json.Unmarshal(data, &owner)
	return owner
}

// keepOwner returns the resource's owner. One that has none yet, as after an import, gets otherwise.
func keepOwner(ctx context.Context, diags *diag.Diagnostics, private privateState, otherwise string) string {
	if owner := loadOwner(ctx, private); owner != "" || otherwise == "" {
		return owner
	}
	data, _ := json.Marshal(otherwise) // a string always encodes
	diags.Append(private.SetKey(ctx, ownerKey, data)...)
	return otherwise
}

// A publication is one write of a resource's name.
type publication struct {
	at      tfschema.Address
	kind    bucket.Kind
	mode    bucket.WriteMode
	private privateState
}

// write opens the bucket, gives put the owner to write under, and reports the outcome.
func (n *named) write(ctx context.Context, diags *diag.Diagnostics, summary string, p publication, put func(into *bucket.Bucket, owner string) error) bool {
	into, ok := n.open(diags, p.at)
	if !ok {
		return false
	}
	existed := false
	if p.mode == bucket.Create {
		_, err := into.Owner(ctx, p.kind, p.at.Name.ValueString())
		if existed = err == nil; !existed && !errors.Is(err, bucket.ErrNotFound) {
			return tfschema.OK(diags, summary, err)
		}
	}
	if !n.published(diags, summary, p.at, put(into, keepOwner(ctx, diags, p.private, scratch.RandomID()))) {
		return false
	}
	if existed {
		diags.AddWarning("Took over "+p.at.Name.String(), "The bucket already had this name with the same content, as it does after an apply that was killed. "+
			"Destroying this resource now deletes the name. If another stack publishes it too, read it with a data source in one of them.")
	}
	return true
}
