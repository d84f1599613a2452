package scratch_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/scratch"
	. "github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv"
)

func TestWritersRemoveWhatKilledOnesLeft(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	WriteFile(t, path+"."+scratch.RandomID(), "half")
	WriteFile(t, path+".sha256", "a neighbour")
	var writers errgroup.Group
	for range 50 {
		writers.Go(func() error { return scratch.WriteFile(path, []byte("whole"), 0o600) })
	}
	Must(t, writers.Wait())
	content, err := os.ReadFile(path)
	Must(t, err)
	Equal(t, "content", string(content), "whole")
	left, err := filepath.Glob(path + ".*")
	Must(t, err)
	Equal(t, "beside it", fmt.Sprint(left), "["+path+".sha256]")
	Fails(t, scratch.WriteFile(filepath.Join(path+"-missing", "file"), nil, 0o600), "file-missing")
}
