package gitserver

import (
	"fmt"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv"
	"os"
	"path/filepath"
	"testing"
)

func TestCommitDeletesFiles(t *testing.T) {
	s := Start(t)
	s.Commit("main", File{Path: "a"}, File{Path: "b"})
	s.Commit("main", File{Path: "a", Kind: Deleted})
	if files := s.Git("ls-tree", "--name-only", "main"); files != "b" {
		t.Errorf("the files are %q, want b", files)
	}
}

func TestRealClientPushesOverSSH(t *testing.T) {
	testenv.Program(t, "ssh")
	s, dir := Start(t), t.TempDir()
	s.Commit("main", File{Path: "a"})
	key, hosts := filepath.Join(dir, "key"), filepath.Join(dir, "hosts")
	for name, content := range map[string]string{key: s.SSHKey, hosts: s.KnownHosts} {
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	ssh := fmt.Sprintf("core.sshCommand=ssh -F none -o BatchMode=yes -o IdentitiesOnly=yes -i %q -o UserKnownHostsFile=%q", key, hosts)
	Git(t, dir, "clone", "--config", ssh, s.SSHURL, "clone")
	clone := filepath.Join(dir, "clone")
	Git(t, clone, "commit", "--allow-empty", "--message", "Change")
	Git(t, clone, "push")
	if got, want := s.Git("rev-parse", "main"), Git(t, clone, "rev-parse", "HEAD"); got != want {
		t.Errorf("main is at %s, want %s", got, want)
	}
}
