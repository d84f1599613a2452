// Package program supplies the helper program's executable.
package program

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/scratch"
)

// Install puts the helper for linux/arch under cacheDir, unless it is there, and returns its path.
func Install(ctx context.Context, cacheDir, arch string) (string, error) {
	identity, err := providerIdentity()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cacheDir, "agent", identity+"-"+arch)
	path := filepath.Join(dir, "sandbox-agent")
	// The checksum catches a file that a crash left short.
	if installed, err := os.ReadFile(path); err == nil {
		if recorded, _ := os.ReadFile(path + ".sha256"); string(recorded) == checksum(installed) {
			return path, nil
		}
	}
	executable, err := load(ctx, arch)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	if err := writeExecutable(path, executable); err != nil {
		return "", err
	}
	return path, scratch.WriteFile(path+".sha256", []byte(checksum(executable)), 0o600)
}

func checksum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// writeExecutable keeps forks out while the file is open: a child that inherited the
// descriptor would make running it fail with "text file busy".
func writeExecutable(path string, executable []byte) error {
	defer holdForks()()
	return scratch.WriteFile(path, executable, 0o755)
}
