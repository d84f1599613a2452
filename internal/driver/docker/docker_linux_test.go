package docker_test

import (
	"testing"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver/docker"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver/drivertest"
	. "github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv/dockerd"
)

func TestMain(m *testing.M) { Main(m) }

func open(t *testing.T, options docker.Options) driver.Driver {
	t.Helper()
	options.CacheDir = t.TempDir()
	d, err := docker.New(options)
	Must(t, err)
	return d
}

func TestConformance(t *testing.T) {
	first, second := dockerd.Start(t, dockerd.Options{}), dockerd.Start(t, dockerd.Options{})
	t.Cleanup(func() { Equal(t, "left", first.Leftovers(t)+second.Leftovers(t), "") })
	drivertest.Suite(t, func(caller *testing.T) driver.Driver {
		if caller == t {
			return open(t, docker.Options{Host: first.Host})
		}
		return open(caller, docker.Options{Host: second.Host})
	})
}
