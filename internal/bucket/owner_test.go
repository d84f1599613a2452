package bucket_test

import (
	"testing"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

func testTakeover(t *testing.T, s *target) {
	ctx, b := t.Context(), s.newBucket(t)
	versions := []bucket.Details{must(bake(ctx, b, "source", "1"))(t), must(bake(ctx, b, "source", "2"))(t)}
	policies := []spec.Policy{must(spec.ParsePolicy("allowed_domains: [one.test]"))(t), must(spec.ParsePolicy("allowed_domains: [two.test]"))(t)}
	for _, kind := range []struct {
		bucket.Kind
		name   string
		create func(entry bucket.Entry, content int) error
	}{
		{bucket.KindSnapshot, "snapshot", func(entry bucket.Entry, content int) error {
			return b.Publish(ctx, entry, versions[content], bucket.Create)
		}},
		{bucket.KindSnapshot, "alias", func(entry bucket.Entry, content int) error {
			return b.PutAlias(ctx, entry, b, versions[content].Manifest.Digest, bucket.Create)
		}},
		{bucket.KindTemplate, "template", func(entry bucket.Entry, content int) error {
			return b.PutTemplate(ctx, bucket.Template{Entry: entry, Spec: versions[content].Template}, bucket.Create)
		}},
		{bucket.KindPolicy, "policy", func(entry bucket.Entry, content int) error {
			return b.PutPolicy(ctx, bucket.Policy{Entry: entry, Spec: policies[content]}, bucket.Create)
		}},
	} {
		by := func(owner string) bucket.Entry { return bucket.Entry{Name: kind.name, Owner: owner} }
		check(t, kind.create(by("first"), 0))
		wantIs(t, kind.create(by("second"), 1), bucket.ErrExists)
		wantIs(t, kind.create(bucket.Entry{Name: kind.name, Owner: "second", Description: "another"}, 0), bucket.ErrExists)
		wantIs(t, kind.create(by(""), 0), bucket.ErrExists)
		equal(t, "the "+kind.name+"'s owner", must(b.Owner(ctx, kind.Kind, kind.name))(t), "first")

		check(t, kind.create(by("second"), 0))
		wantIs(t, b.Delete(ctx, kind.Kind, kind.name, "first"), bucket.ErrTakenOver)
		equal(t, "the "+kind.name+"'s next owner", must(b.Owner(ctx, kind.Kind, kind.name))(t), "second")
		check(t, b.Delete(ctx, kind.Kind, kind.name, "second"))
		wantIs(t, errOf(b.Owner(ctx, kind.Kind, kind.name)), bucket.ErrNotFound)
		check(t, b.Delete(ctx, kind.Kind, kind.name, "first"))
	}
}
