package isola

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/image"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/layer"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

const notInRegistry = "an image that is not in a registry"

// A start is an image as Isola takes it: one to pull, and perhaps a snapshot to restore over that.
type start struct {
	base     *image.Image
	snapshot string
}

// prepare writes the snapshot that a container needs, unless the bucket has it.
func (s *Store) prepare(ctx context.Context, container driver.ContainerConfig, metadata driver.Metadata) (from start, err error) {
	wanted, isMain := container.Image, container.Name == spec.MainContainer
	if from.base = wanted; !wanted.Origin.IsPullable() {
		if from.base, err = s.baseOf(ctx, wanted); err != nil {
			return from, err
		}
	}
	if from.base == nil {
		return from, errors.New("the image is not built on one in a registry, and Isola can only pull; " +
			`push it to one, or set isola.carrier_image to any image there, such as "busybox:stable"`)
	}
	restores := layersKey(from.base) != layersKey(wanted)
	if restores || (isMain && (metadata.Purpose == driver.ForBake || metadata.Termination != nil)) {
		if err := checkVolumes(from.base); err != nil {
			return from, err
		}
	}
	switch named := metadata.Template.IsolaSnapshotName; {
	case isMain && named != "" && restores:
		return from, errors.New("isola_snapshot_name needs an image that Isola can pull as it is; set image to the one in a registry that the snapshot was taken on")
	case isMain && named != "":
		from.snapshot = named
		return from, s.checkNamed(ctx, named)
	case !restores:
		return from, nil
	}
	if err := s.need(notInRegistry); err != nil {
		return from, err
	}
	from.snapshot = keptName(from.base, wanted)
	if stored, err := s.Has(ctx, from.snapshot); stored || err != nil {
		return from, err
	}
	if metadata.Purpose == driver.ForBake { // nothing will start from half a bake again
		from.snapshot = temporaryName()
	}
	return from, s.write(ctx, from.snapshot, from.base, wanted)
}

// checkNamed saves the wait for Isola's startup timeout, where it can.
func (s *Store) checkNamed(ctx context.Context, name string) error {
	if strings.HasPrefix(name, temporaryPrefix) {
		return fmt.Errorf("isola_snapshot_name %q starts as the provider's temporary ones do, which it deletes; rename the snapshot", name)
	}
	if !s.IsSet() {
		return nil
	}
	stored, err := s.Has(ctx, name)
	if err == nil && !stored {
		return fmt.Errorf("isola_snapshot_name %q is not in %s; check the name and isola.namespace", name, s)
	}
	return err
}

// baseOf finds something in a registry to restore an image over. It is nil when there is nothing.
func (s *Store) baseOf(ctx context.Context, wanted *image.Image) (*image.Image, error) {
	if wanted.Base.IsPullable() {
		base, err := s.images.Load(ctx, wanted.Base, wanted.Platform())
		if !errors.Is(err, bucket.ErrNotFound) || (s.settings.CarrierImage == "" && !wanted.Origin.IsPullable()) {
			return base, err
		}
	}
	switch {
	case wanted.Origin.IsPullable():
		return wanted, nil
	case s.settings.CarrierImage != "":
		return s.images.LoadText(ctx, s.settings.CarrierImage, wanted.Platform())
	}
	return nil, nil
}

func (s *Store) write(ctx context.Context, name string, base, wanted *image.Image) error {
	lower, tree, err := s.trees(ctx, base, wanted)
	if err != nil {
		return err
	}
	return s.wrap(s.objects.Write(ctx, s.key(name), func(w io.Writer) error {
		return layer.Diff(w, layer.AsUpper, lower, tree, archivesOf(ctx, wanted.Layers))
	}))
}

func layersKey(of *image.Image) string {
	var key strings.Builder
	for _, l := range of.Layers {
		key.WriteString(l.DiffID.String() + " ")
	}
	return key.String()
}

// keptName follows from the content, so that no name is ever written twice with different files:
// Isola's nodes would go on serving the old ones for a while.
func keptName(base, wanted *image.Image) string {
	sum := sha256.Sum256([]byte(layersKey(base) + "\n" + layersKey(wanted)))
	return fmt.Sprintf("%s%x", keptPrefix, sum[:20])
}

func isBuiltOn(base, wanted *image.Image) bool {
	return strings.HasPrefix(layersKey(wanted), layersKey(base))
}

// sharedLayers are those of base, from wherever wanted has them if it does, which is nearer.
func sharedLayers(base, wanted *image.Image) []image.Layer {
	if isBuiltOn(base, wanted) {
		return wanted.Layers[:len(base.Layers)]
	}
	return base.Layers
}

func archivesOf(ctx context.Context, layers []image.Layer) (archives []layer.Archive) {
	for _, l := range layers {
		archives = append(archives, func(use func(io.Reader) error) error { return l.Extract(ctx, use) })
	}
	return archives
}

// trees lists the files of both images. Those of base are remembered.
func (s *Store) trees(ctx context.Context, base, wanted *image.Image) (lower, tree *layer.Tree, err error) {
	if known, ok := s.bases.Load(layersKey(base)); ok {
		lower = known.(*layer.Tree) // nothing else is stored
	} else if lower, err = layer.EmptyTree().WithLayers(archivesOf(ctx, sharedLayers(base, wanted))...); err != nil {
		return nil, nil, err
	}
	s.bases.Store(layersKey(base), lower)
	if isBuiltOn(base, wanted) {
		tree, err = lower.WithLayers(archivesOf(ctx, wanted.Layers[len(base.Layers):])...)
	} else {
		tree, err = layer.EmptyTree().WithLayers(archivesOf(ctx, wanted.Layers)...)
	}
	return lower, tree, err
}
