package bucket_test

import (
	"fmt"
	"path/filepath"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv"
)

func TestFullDisk(t *testing.T) {
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"); err != nil {
		testenv.Need(t, fmt.Errorf("a small disk cannot be mounted here: %w", err))
	}
	defer func() { check(t, syscall.Unmount(dir, syscall.MNT_DETACH)) }()
	ctx, b := t.Context(), open(t, bucket.DirectoryURL(filepath.Join(dir, "bucket")))
	first := mustBake(t, b, "a", "1")
	before := must(b.Content(ctx))(t)
	wantIs(t, errOf(b.PutBytes(ctx, randomBytes(2<<20))), syscall.ENOSPC)
	equal(t, "blobs", must(b.Content(ctx))(t), before)
	wantIs(t, errOf(bake(ctx, b, "a", string(randomBytes(2<<20)))), syscall.ENOSPC)
	equal(t, "versions", restoreAll(t, b, "a"), []v1.Hash{first})
	collect(t, b)
	equal(t, "blobs after collection", must(b.Content(ctx))(t), before)
	mustBake(t, b, "a", string(randomBytes(512<<10)))
}
