package bucket

import (
	"context"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

// A Template is a published sandbox template.
type Template struct {
	Entry
	Spec spec.Template `json:"spec"`
}

// selfPrefix stands for the bucket's own URL in what it stores. Each reader gets its
// own spelling back, so a bucket can be moved, copied or mounted elsewhere.
const selfPrefix = "self://@"

func (b *Bucket) stored(t spec.Template) spec.Template {
	return t.WithImages(func(image string) string {
		if digest, ok := b.Holds(image); ok {
			return selfPrefix + digest.String()
		}
		return image
	})
}

func (b *Bucket) restored(t spec.Template) spec.Template {
	return t.WithImages(func(image string) string {
		if digest, err := v1.NewHash(strings.TrimPrefix(image, selfPrefix)); err == nil && strings.HasPrefix(image, selfPrefix) {
			return b.Image(digest)
		}
		return image
	})
}

// SameTemplate reports whether two templates differ at most in how they spell this bucket.
func (b *Bucket) SameTemplate(x, y spec.Template) bool {
	return b.stored(x).Spec() == b.stored(y).Spec()
}

// Template reads a template.
func (b *Bucket) Template(ctx context.Context, name string) (Template, error) {
	template, _, err := getRecord[Template](ctx, b, recordKey{KindTemplate, name})
	template.Spec = b.restored(template.Spec)
	return template, err
}

// PutTemplate publishes a template.
func (b *Bucket) PutTemplate(ctx context.Context, template Template, mode WriteMode) error {
	return updateRecord(ctx, b, recordKey{KindTemplate, template.Name}, mode, func(record *Template) error {
		*record = Template{Entry: template.Entry, Spec: b.stored(template.Spec)}
		return nil
	})
}
