// Package servers runs real stores for tests, on free loopback ports. Each constructor finds
// its program on PATH. When it is missing, the test fails if CI=true and is skipped otherwise.
package servers

import (
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/scratch"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv/osthread"
)

// Env is environment variables. An empty value switches off one that the machine may have set.
type Env map[string]string

// Set sets the variables until the test ends. Like t.Setenv, it is not for parallel tests.
func (e Env) Set(t testing.TB) {
	t.Helper()
	for name, value := range e {
		t.Setenv(name, value)
	}
}

// List gives the variables as exec.Cmd takes them.
func (e Env) List() []string {
	var list []string
	for name, value := range e {
		list = append(list, name+"="+value)
	}
	return list
}

func (e Env) with(more Env) Env {
	merged := maps.Clone(e)
	maps.Copy(merged, more)
	return merged
}

// An Endpoint is a way to reach a store: the Server itself, or a Proxy in front of it.
type Endpoint struct {
	// Addr is a loopback HOST:PORT.
	Addr  string
	store store
}

// A store is what differs between the kinds of server.
type store struct {
	url func(addr, bucket string) string
	env func(addr string) Env
	// readOnly is laid over env. It is nil if the server has no permissions.
	readOnly Env
	// prepare, if set, makes ready for a new bucket.
	prepare func(t testing.TB, addr, bucket string)
}

// URL is that of the bucket with a name.
func (e Endpoint) URL(bucket string) string { return e.store.url(e.Addr, bucket) }

// NewBucket returns the URL of an unused bucket. It exists only if the provider could not create it.
func (e Endpoint) NewBucket(t testing.TB) string {
	t.Helper()
	bucket := "test-" + scratch.RandomID()
	if e.store.prepare != nil {
		e.store.prepare(t, e.Addr, bucket)
	}
	return e.URL(bucket)
}

// Env has full credentials, and keeps clients from looking for others on the machine or the network.
func (e Endpoint) Env() Env { return e.store.env(e.Addr) }

// ReadOnlyEnv has credentials that can only read. It is nil for a server that has no
// permissions; there, use a Proxy with the fault ReadOnly.
func (e Endpoint) ReadOnlyEnv() Env {
	if e.store.readOnly == nil {
		return nil
	}
	return e.Env().with(e.store.readOnly)
}

// A Server is a store's process. It is stopped when its test ends.
type Server struct {
	Endpoint
	// Dir holds the server's data.
	Dir string

	program string
	args    []string
	env     Env
	// ready reports whether the server can be used, once it answers at all.
	ready func(restarted bool) bool
	// sockets are what the program leaves outside Dir.
	sockets []string

	process *exec.Cmd
	exited  <-chan struct{}
}

// Program finds a program on PATH, or else skips the test, or fails it if CI=true.
func Program(t testing.TB, name, howToInstall string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		testenv.Need(t, fmt.Errorf("%s is not on PATH; install it with: %s", name, howToInstall))
	}
	return path
}

func newServer(t testing.TB, program, howToInstall string) *Server {
	t.Helper()
	s := &Server{program: Program(t, program, howToInstall), Dir: t.TempDir(), ready: func(bool) bool { return true }}
	s.Addr = net.JoinHostPort(loopback, freePort(t))
	t.Cleanup(s.Stop)
	return s
}

func (s *Server) port() string {
	_, port, _ := net.SplitHostPort(s.Addr) // newServer joined it
	return port
}

func (s *Server) writeFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(s.Dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// Start starts a stopped server again, with its address and data, and waits until it is ready.
func (s *Server) Start(t testing.TB) {
	t.Helper()
	if s.process != nil {
		return
	}
	log, err := os.Create(filepath.Join(s.Dir, "server.log"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = log.Close() }() // only the server writes to it, through its own handle
	process := exec.Command(s.program, s.args...)
	process.Dir, process.Stdout, process.Stderr = s.Dir, log, log
	process.Env = append(os.Environ(), s.env.List()...)
	restarted := s.exited != nil
	exited, err := osthread.StartChild(process)
	if err != nil {
		t.Fatal(err)
	}
	s.process, s.exited = process, exited
	if problem := s.await(restarted); problem != "" {
		output, _ := os.ReadFile(log.Name())
		t.Fatalf("%s %s; its log ends with:\n%s", s.program, problem, output[max(0, len(output)-4096):])
	}
}

func (s *Server) await(restarted bool) (problem string) {
	const patience = 2 * time.Minute
	deadline := time.After(patience)
	for {
		if status, _ := get("http://" + s.Addr + "/"); status != 0 && s.ready(restarted) {
			return ""
		}
		select {
		case <-s.exited:
			return "exited"
		case <-deadline:
			return "was not ready in " + patience.String()
		case <-time.After(50 * time.Millisecond):
		}
	}
}

var client = &http.Client{Timeout: 20 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

// get gives the status 0 when there is no answer.
func get(url string) (status int, body string) {
	response, err := client.Get(url)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body) // callers ask again
	return response.StatusCode, string(data)
}

// Stop kills the server, after which its address refuses connections.
func (s *Server) Stop() {
	if s.process == nil {
		return
	}
	_ = s.process.Process.Kill() // it may have exited
	<-s.exited
	s.process = nil
	for _, socket := range s.sockets {
		_ = os.Remove(socket) // not every one is made
	}
}
