package local

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent/cgroup"
)

// An ociRuntime is a program that starts containers.
type ociRuntime struct {
	path    string
	version string
}

func (r ociRuntime) String() string { return r.version + " at " + r.path }

func (r ociRuntime) is(name string) bool { return strings.HasPrefix(r.version, name+" ") }

func findRuntime(chosen string, known findings) (ociRuntime, error) {
	if chosen != "" {
		found, err := tryRuntime(chosen, known)
		if err != nil {
			return found, fmt.Errorf("local.runtime: %w; install it, or leave the setting out to use runc or crun", err)
		}
		return found, nil
	}
	var reasons []string
	for _, name := range []string{"runc", "crun"} {
		found, err := tryRuntime(name, known)
		if err == nil {
			return found, nil
		}
		reasons = append(reasons, err.Error())
	}
	return ociRuntime{}, fmt.Errorf("there is no OCI runtime (%s); install runc, as with `sudo apt install runc`, or set local.runtime to its path", strings.Join(reasons, ", "))
}

func tryRuntime(name string, known findings) (ociRuntime, error) {
	path, err := exec.LookPath(name)
	if err != nil && !strings.Contains(name, "/") {
		path, err = exec.LookPath("/usr/sbin/" + name) // Debian's place for runc, which is not on users' PATH
	}
	if err != nil {
		return ociRuntime{}, fmt.Errorf("%s is not on PATH", name)
	}
	if path, err = filepath.Abs(path); err != nil {
		return ociRuntime{}, err
	}
	version, err := askVersion(path, known)
	if err != nil {
		return ociRuntime{}, fmt.Errorf("%s does not run: %w", path, err)
	}
	found := ociRuntime{path: path, version: version}
	switch {
	case found.is("crun") && !cgroup.Unified():
		return found, errors.New("crun needs cgroup v2, which this host does not use")
	case !found.is("runc") && !found.is("crun"):
		// Others keep a container's writes to themselves, which would publish empty layers.
		return found, fmt.Errorf("%s is neither runc nor crun, the runtimes whose writes can be captured", path)
	}
	return found, nil
}

func askVersion(path string, known findings) (string, error) {
	var file unix.Stat_t
	if err := unix.Stat(path, &file); err != nil {
		return "", err
	}
	circumstances := fmt.Sprint(path, file.Ino, file.Ctim)
	if version, ok := known.recall("runtime", circumstances); ok {
		return version, nil
	}
	output, err := exec.Command(path, "--version").Output()
	version, _, _ := strings.Cut(string(output), "\n")
	if err == nil {
		known.note("runtime", circumstances, version)
	}
	return version, err
}

// command is the runtime and its global options.
func (r ociRuntime) command(withCgroup bool) []string {
	switch {
	case r.is("crun") && withCgroup:
		return []string{r.path, "--cgroup-manager=cgroupfs"}
	case r.is("crun"):
		return []string{r.path, "--cgroup-manager=disabled"}
	case withCgroup:
		return []string{r.path}
	}
	return []string{r.path, "--rootless=true"} // which makes runc carry on without cgroups
}
