package local

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/scratch"
)

// markerFile holds the host ID, and marks the directory as ours.
const markerFile = "sandbox-data-dir"

func shortHash(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))[:8]
}

// loadHostID names this machine and data directory. The ID is derived, so that it
// survives the directory being wiped, and recorded, so that it survives a new host
// name. The host name counts because cloned machines share their machine-id.
func loadHostID(dataDir string) (string, error) {
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return "", fmt.Errorf("creating data_dir: %w; set data_dir to a directory that you can write to", err)
	}
	realDir, err := filepath.EvalSymlinks(dataDir)
	if err != nil {
		return "", err
	}
	machineID, _ := os.ReadFile("/etc/machine-id") // many containers have none
	hostname, _ := os.Hostname()
	if strings.TrimSpace(string(machineID)) == "" {
		machineID = []byte(hostname)
	}
	place := shortHash(string(machineID), realDir)

	marker := filepath.Join(dataDir, markerFile)
	recorded, _ := os.ReadFile(marker) // a missing or foreign record is replaced
	if id, ours := strings.CutPrefix(strings.TrimSpace(string(recorded)), place+" "); ours && len(id) == len(place) {
		return id, nil
	}
	id := shortHash(place, hostname)
	return id, scratch.WriteFile(marker, []byte(place+" "+id+"\n"), 0o600)
}
