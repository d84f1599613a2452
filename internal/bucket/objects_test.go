package bucket_test

import (
	"errors"
	"io"
	"testing"
	"time"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv"
)

func testObjects(t *testing.T, store *target) {
	const key = "folder/name.tar"
	b, ctx := store.newBucket(t), t.Context()
	objects, err := b.Files()
	if store.registry {
		testenv.Fails(t, err, "holds no plain files")
		return
	}
	check(t, errors.Join(err, b.Prepare(ctx)))
	write := func(content string, outcome error) error {
		return objects.Write(ctx, key, func(w io.Writer) error {
			_, err := io.WriteString(w, content)
			return errors.Join(err, outcome)
		})
	}
	var content []byte
	read := func(r io.Reader) (err error) {
		content, err = io.ReadAll(r)
		return err
	}
	check(t, write("whole", nil))
	testenv.Fails(t, write(string(make([]byte, 1<<20)), errors.New("cut")), "cut")
	check(t, objects.Read(ctx, key, read))
	testenv.Equal(t, "after a failed write", string(content), "whole")
	written, err := objects.Written(ctx, "folder")
	check(t, err)
	testenv.Equal(t, "listed as new", len(written) == 1 && time.Since(written["name.tar"]) < time.Hour, true)

	check(t, errors.Join(objects.Remove(ctx, key), objects.Remove(ctx, key)))
	has, err := objects.Has(ctx, key)
	check(t, err)
	testenv.Equal(t, "gone", !has && errors.Is(objects.Read(ctx, key, read), bucket.ErrNotFound), true)
}
