package cluster

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	. "github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv"
)

// NodeIP is the address at which pods reach the test. Only the cluster of `make test` has one,
// and its network has no way out.
func NodeIP(t testing.TB) string {
	t.Helper()
	Find(t)
	address := os.Getenv("SANDBOX_TEST_NODE_IP")
	if address == "" {
		Need(t, errors.New("it needs the cluster that `make test` starts"))
	}
	return address
}

// StartBare starts a second cluster, with no policy enforcer and no Agent Sandbox.
func StartBare(t testing.TB) Cluster {
	t.Helper()
	NodeIP(t)
	bare, script := Find(t), filepath.Join(Root(), "scripts", "cluster.sh")
	dir, err := os.MkdirTemp("", "k8s") // it holds sockets, whose paths must be short
	Must(t, err)
	t.Cleanup(func() {
		Run(t, script, "down", dir)
		Must(t, os.RemoveAll(dir))
	})
	Run(t, "env", "NETPOL=0", "AGENT_SANDBOX=0", script, "up", dir)
	bare.Kubeconfig, bare.Prefix = filepath.Join(dir, "state", "kubeconfig"), []string{script, "exec", dir}
	return bare
}
