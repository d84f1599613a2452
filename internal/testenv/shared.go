package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// sharedVariable names a directory of things that are built once and that any user may
// read. A test binary that is run again, as another user or in a VM, inherits it.
const sharedVariable = "SANDBOX_TEST_SHARED"

// Main is the TestMain of every package that uses Shared.
func Main(m *testing.M) {
	for name, value := range map[string]string{"CHECKPOINT_DISABLE": "1", "AWS_EC2_METADATA_DISABLED": "true"} {
		_ = os.Setenv(name, value)
	}
	// The developer's own settings must not reach a test, nor a test their bucket.
	for _, name := range []string{"SANDBOX_DRIVER", "SANDBOX_BUCKET", "SANDBOX_DATA_DIR", "TF_CLI_CONFIG_FILE", "SANDBOX_DOCKER_RUNTIME", "SANDBOX_DOCKER_NETWORK"} {
		_ = os.Unsetenv(name)
	}
	if os.Getenv(sharedVariable) == "" {
		dir, err := os.MkdirTemp("", "sandbox-test-")
		if err != nil || os.Chmod(dir, 0o755) != nil || os.Setenv(sharedVariable, dir) != nil {
			panic(err)
		}
		defer os.RemoveAll(dir)
	}
	m.Run()
}

var building sync.Map // name to *sync.Mutex

// Shared returns the path of something that build makes once for the whole test binary.
func Shared(t testing.TB, name string, build func(path string)) string {
	t.Helper()
	if os.Getenv(sharedVariable) == "" {
		t.Fatal("this package's TestMain must call testenv.Main")
	}
	lock, _ := building.LoadOrStore(name, new(sync.Mutex))
	lock.(sync.Locker).Lock()         // nothing else is stored
	defer lock.(sync.Locker).Unlock() // nothing else is stored
	path := filepath.Join(os.Getenv(sharedVariable), name)
	if _, err := os.Stat(path + ".built"); err != nil {
		build(path)
		WriteFile(t, path+".built", "")
	}
	return path
}

// LinuxProgram builds one of the repository's commands, statically.
func LinuxProgram(t testing.TB, pkg string) string {
	t.Helper()
	return Shared(t, filepath.Base(pkg), func(path string) {
		build := exec.Command("go", "build", "-ldflags=-s -w", "-o", path, pkg)
		build.Dir, build.Env = Root(), append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux")
		if output, err := build.CombinedOutput(); err != nil {
			t.Fatal(fmt.Errorf("%w\n%s", err, output))
		}
	})
}
