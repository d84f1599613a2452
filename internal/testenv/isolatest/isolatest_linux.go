package isolatest

import (
	"cmp"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv"
)

// An Installation is an Isola, and the provider's settings for it.
type Installation struct {
	Bucket, Namespace string
	// Image is in a registry that it pulls from. For the stand-in it is the BusyBox test image.
	Image string
	// Dir holds the stand-in's snapshots. It is empty for a live Isola.
	Dir string

	gateway  http.Handler
	registry string
}

// Options are the ways in which a stand-in can differ.
type Options struct {
	// OldGVisor leaves the mark of an opaque directory out of snapshots.
	OldGVisor bool
}

// Find gives the Isola at ISOLA_URL, or else a stand-in.
func Find(t *testing.T) *Installation {
	t.Helper()
	if os.Getenv("ISOLA_URL") == "" {
		return StandIn(t, Options{})
	}
	target, err := url.Parse(os.Getenv("ISOLA_URL"))
	testenv.Must(t, err)
	live := &Installation{
		Bucket: os.Getenv("SANDBOX_ISOLA_BUCKET"), Namespace: cmp.Or(os.Getenv("SANDBOX_ISOLA_NAMESPACE"), "isola-sandboxes"),
		Image:   os.Getenv("SANDBOX_ISOLA_CARRIER_IMAGE"),
		gateway: &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, FlushInterval: -1},
	}
	if live.Bucket == "" || live.Image == "" {
		t.Fatal("with ISOLA_URL, set SANDBOX_ISOLA_BUCKET and SANDBOX_ISOLA_CARRIER_IMAGE too")
	}
	return live
}

// StandIn starts one, with a registry and a bucket of its own.
func StandIn(t *testing.T, options Options) *Installation {
	t.Helper()
	images := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(images.Close)
	root := testenv.OpenDir(t)
	i := &Installation{
		Bucket: bucket.DirectoryURL(root), Namespace: "tests", Dir: root + "/rootfssnapshots/tests",
		registry: strings.TrimPrefix(images.URL, "http://"),
	}
	i.Image, i.gateway = i.Push(t, "busybox", testenv.BusyboxImage(t)), newStandIn(t, options, i.Dir).routes()
	return i
}

// Push puts an image in the stand-in's registry, and returns the reference to it.
func (i *Installation) Push(t *testing.T, repository string, image v1.Image) string {
	t.Helper()
	reference, err := name.NewTag(i.registry + "/" + repository + ":latest")
	testenv.Must(t, err)
	testenv.Must(t, remote.Write(reference, image))
	return reference.String()
}

// An Interceptor stands between a client and the gateway.
type Interceptor func(w http.ResponseWriter, r *http.Request, gateway http.Handler)

// URL opens a new address of the gateway. intercept may be nil.
func (i *Installation) URL(t *testing.T, intercept Interceptor) string {
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if intercept == nil {
			i.gateway.ServeHTTP(w, r)
		} else {
			intercept(w, r, i.gateway)
		}
	}))
	t.Cleanup(func() {
		_ = front.Config.Close() // streams would keep the other from returning
		front.Close()
	})
	return front.URL
}
