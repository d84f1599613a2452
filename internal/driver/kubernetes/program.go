package kubernetes

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/klauspost/compress/gzip"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver/resident"
)

const (
	// partBytes keeps a ConfigMap under its limit of 1 MiB.
	partBytes = 1000 << 10
	partKey   = "part"
	partsDir  = "/parts"
)

// A packedProgram is the helper program as ConfigMaps. No image carries it, and a pool
// refills with no provider there.
type packedProgram struct {
	digest string
	parts  [][]byte
}

func (d *kubeDriver) packProgram() (packedProgram, error) {
	executable, err := resident.ReadProgram(context.Background(), d.options.CacheDir, d.options.Placement.Architecture())
	if err != nil {
		return packedProgram{}, err
	}
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	_, err = compressor.Write(executable)
	err = errors.Join(err, compressor.Close())
	return packedProgram{digest: fmt.Sprintf("%x", sha256.Sum256(executable)), parts: slices.Collect(slices.Chunk(packed.Bytes(), partBytes))}, err
}

func (p packedProgram) partName(index int) string {
	return fmt.Sprintf("sandbox-agent-%.8x", sha256.Sum256(p.parts[index]))
}

func (p packedProgram) volume(name string) corev1.Volume {
	joined := &corev1.ProjectedVolumeSource{}
	for i := range p.parts {
		joined.Sources = append(joined.Sources, corev1.VolumeProjection{ConfigMap: &corev1.ConfigMapProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: p.partName(i)},
			Items:                []corev1.KeyToPath{{Key: partKey, Path: fmt.Sprintf("%02d", i)}},
		}})
	}
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Projected: joined}}
}

// unpack is a script that writes the program, and checks that nobody has put another in its place.
func (p packedProgram) unpack() string {
	return fmt.Sprintf(`cat %s/* | gunzip >%s; echo "%s  %[2]s" | sha256sum -c; chmod 755 %[2]s`, partsDir, resident.Program, p.digest)
}

func (d *kubeDriver) storedParts(ctx context.Context) ([]corev1.ConfigMap, error) {
	return d.configMaps.list(ctx, filter{labels: managed, metadataOnly: true})
}

func (d *kubeDriver) installProgram(ctx context.Context) (packedProgram, error) {
	packed, err := d.program()
	if err != nil {
		return packed, err
	}
	stored, err := d.storedParts(ctx)
	for i := 0; i < len(packed.parts) && err == nil; i++ {
		name := packed.partName(i)
		if slices.ContainsFunc(stored, func(part corev1.ConfigMap) bool { return part.Name == name }) {
			continue
		}
		_, err = d.configMaps.create(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: d.metadata(name).Labels},
			Immutable:  new(true), BinaryData: map[string][]byte{partKey: packed.parts[i]},
		})
		if apierrors.IsAlreadyExists(err) {
			err = nil
		}
	}
	return packed, err
}

// ClearCache removes the ConfigMaps of every version of the program.
func (d *kubeDriver) ClearCache(ctx context.Context) error {
	pods, err := d.pods.list(ctx, filter{labels: managed, metadataOnly: true})
	if err != nil {
		return err
	}
	templates, err := d.templates.list(ctx, filter{labels: managed, metadataOnly: true})
	if err != nil && !hasNoPools(err) {
		return err
	}
	if len(pods)+len(templates) > 0 {
		return errors.New("a sandbox or a warm pool in the namespace needs the agent's ConfigMaps; remove it first, or wait until it ends")
	}
	stored, err := d.storedParts(ctx)
	for _, part := range stored {
		err = errors.Join(err, d.configMaps.remove(ctx, part.Name))
	}
	return err
}

// hasNoPools is true of a cluster without Agent Sandbox, and of a Role that leaves it out.
func hasNoPools(err error) bool { return errors.Is(err, errNoCRD) || apierrors.IsForbidden(err) }
