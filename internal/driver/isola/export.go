package isola

import (
	"context"
	"errors"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/image"
)

// An Export is a snapshot as Isola's SDKs take it.
type Export struct {
	Name string
	// Image is what to restore it over. It is empty when the snapshot holds every file.
	Image string
}

// Export puts an image in the bucket, unless it is there. Without write it only looks, and gives
// the zero Export for one that is not.
func (s *Store) Export(ctx context.Context, wanted *image.Image, write bool) (Export, error) {
	base, err := s.baseOf(ctx, wanted)
	if errors.Is(err, bucket.ErrNotFound) && s.settings.CarrierImage == "" { // the base has left its registry
		base, err = nil, nil
	}
	if err != nil {
		return Export{}, err
	}
	if base == nil {
		base = &image.Image{}
	}
	export := Export{Name: keptName(base, wanted), Image: base.Origin.String()}
	stored, err := s.Has(ctx, export.Name)
	switch {
	case stored:
		return export, nil
	case err != nil || !write:
		return Export{}, err
	}
	return export, s.write(ctx, export.Name, base, wanted)
}
