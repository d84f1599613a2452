package isola_test

import (
	"io"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver/drivertest"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver/isola"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/image"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/runner"
	. "github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv/isolatest"
)

func TestMain(m *testing.M) { Main(m) }

func newLauncher(t *testing.T, at *isolatest.Installation, url string) runner.Launcher {
	t.Helper()
	registries, err := image.NewRegistries(authn.DefaultKeychain)
	Must(t, err)
	loader := &image.Loader{Registries: registries, OpenBucket: func(url string) (*bucket.Bucket, error) { return bucket.Open(url) }}
	store, err := isola.NewStore(isola.StoreSettings{Bucket: at.Bucket, Namespace: at.Namespace, CarrierImage: at.Image}, loader)
	Must(t, err)
	d, err := isola.New(isola.Options{URL: url, Store: store, CacheDir: Shared(t, "isola-cache", func(string) {})})
	Must(t, err)
	t.Cleanup(func() { Must(t, d.(io.Closer).Close()) })
	return runner.Launcher{Driver: d, Images: loader}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	at := isolatest.Find(t)
	live := at.Dir == ""
	drivertest.Suite(t, func(t *testing.T) driver.Driver { return newLauncher(t, at, at.URL(t, nil)).Driver }, drivertest.Traits{
		LateStorageLimit: true, GuestAgent: true, ProvidesHosts: true, HasInterface: live, GVisor: live,
	})
}
