//go:build linux

package e2e_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	. "github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv"
)

func (s *stack) skopeo(args ...string) string {
	s.Helper()
	return s.expect(0, s.program(Program(s, "skopeo"), append([]string{"--insecure-policy"}, args...)...))
}

// startPullingDocker starts a daemon that can reach nothing but the registry at a loopback address.
// It returns a way to run its client.
func startPullingDocker(t *testing.T, registry string) func(args ...string) string {
	t.Helper()
	NeedRoot(t, "to start Docker")
	dockerd, client, ip, dir := Program(t, "dockerd"), Program(t, "docker"), Program(t, "ip"), t.TempDir()
	sockets, err := os.MkdirTemp("", "docker") // a socket's path must be short
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(sockets) })
	host := "unix://" + filepath.Join(sockets, "docker.sock")

	// With its own /run it finds no containerd and starts one, which ends with the PID namespace.
	const script = `for dir in /run /opt /etc/docker; do [ ! -d $dir ] || mount -t tmpfs tmpfs $dir; done
		"$0" link set lo up && exec "$@"`
	daemon := exec.Command(Program(t, "unshare"), "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec", script, ip,
		dockerd, "--host", host, "--data-root", filepath.Join(dir, "data"), "--storage-driver=vfs", "--bridge=none", "--iptables=false")
	log, err := os.Create(filepath.Join(dir, "log"))
	Must(t, err)
	defer log.Close()
	daemon.Env, daemon.Stdout, daemon.Stderr = []string{"PATH=" + os.Getenv("PATH") + ":/usr/sbin"}, log, log
	daemon.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}

	relay := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry}))
	Must(t, relay.Listener.Close())
	started, exited := make(chan error), make(chan struct{})
	go func() {
		defer close(exited)
		runtime.LockOSThread() // for good: the thread leaves the host's network, and ends with the goroutine
		_, port, _ := net.SplitHostPort(registry)
		err := os.NewSyscallError("unshare", syscall.Unshare(syscall.CLONE_NEWNET))
		if err == nil {
			relay.Listener, err = net.Listen("tcp4", ":"+port)
		}
		if err == nil {
			err = daemon.Start()
		}
		if started <- err; err == nil {
			_ = daemon.Wait()
		}
	}()
	Need(t, <-started)
	relay.Start()
	t.Cleanup(func() {
		_ = daemon.Process.Kill()
		<-exited
		relay.Close()
	})

	flags := []string{"--config", dir, "--host", host}
	Eventually(t, "Docker answers", func() bool {
		select {
		case <-exited:
			t.Fatalf("dockerd exited:\n%s", Run(t, "cat", log.Name()))
		default:
		}
		return exec.Command(client, append(flags, "version")...).Run() == nil
	})
	return func(args ...string) string {
		t.Helper()
		return Run(t, client, append(flags, args...)...)
	}
}

func testOtherToolsPull(t *testing.T, st store) {
	cold, p := st.newStack(t, `
resource "sandbox_snapshot" "app" {
  name        = "cold"
  image       = var.base
  compression = "gzip"
  env         = { FROM_SNAPSHOT = "yes" }
  steps       = [for word in ["one"] : { name = word, run = "echo ${word} >>/log" }]
}
output "image" { value = sandbox_snapshot.app.image }
output "cached" { value = sandbox_snapshot.app.results.one.cached }`)
	base, err := mutate.Config(BusyboxImage(t), v1.Config{
		Env: []string{"PATH=/bin", "FROM_IMAGE=yes"}, User: "app", WorkingDir: "/etc", Entrypoint: []string{"env"}, Cmd: []string{"cat", "/log"},
	})
	Must(t, err)
	cold.env = append(cold.env, "TF_VAR_base="+Layout(t, OpenDir(t), base))
	cold.apply()
	cached := cold.elsewhere(cold.read("main.tf"))
	cached.edit(`"cold"`, `"cached"`)
	cached.edit(`["one"]`, `["one", "two"]`)
	cached.apply()
	Equal(t, "the first step is cached", cached.output("cached"), "true")

	logs := map[string]string{cold.output("image"): "one\n", cached.output("image"): "one\ntwo\n"}
	checkConfig := func(t *testing.T, document string) {
		t.Helper()
		var image struct{ Config v1.Config }
		Must(t, json.Unmarshal([]byte(document), &image))
		c := image.Config
		slices.Sort(c.Env)
		Equal(t, "the configuration", fmt.Sprintln(c.Env, c.User, c.WorkingDir, c.Entrypoint, c.Cmd),
			"[FROM_IMAGE=yes FROM_SNAPSHOT=yes PATH=/bin] app /etc [env] [cat /log]\n")
	}
	for image := range logs {
		copied := "dir:" + t.TempDir()
		cold.skopeo("copy", "--src-tls-verify=false", "docker://"+image, copied)
		checkConfig(t, cold.skopeo("inspect", "--config", copied))
	}
	t.Run("docker", func(t *testing.T) {
		docker := startPullingDocker(t, p.proxy.Addr)
		for image, want := range logs {
			docker("pull", image)
			checkConfig(t, docker("image", "inspect", "--format={{json .}}", image))
			copied := filepath.Join(t.TempDir(), "log")
			docker("create", "--name=probe", "--network=none", image)
			docker("cp", "probe:/log", copied)
			Equal(t, "/log", Run(t, "cat", copied), want)
			docker("rm", "probe")
			docker("rmi", image) // so that the next pull fetches every layer
		}
	})
}
