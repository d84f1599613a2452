// Package resident is what the drivers share whose containers have a resident agent.
package resident

import (
	"context"
	"io"
	"time"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/egress"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

const (
	// Dir is where the helper program goes. Under /dev, a mount leaves no trace in the root.
	Dir = "/dev/.sandbox"
	// Program is its path.
	Program = Dir + "/agent"

	// Lease is how long a sandbox that is not detached outlives the last word from its creator.
	Lease = time.Minute
	// Renewal is the time between those words.
	Renewal = Lease / 4
)

// A Container is a driver.Container.
type Container struct {
	agent.Client
	Metadata driver.Metadata
	// Denials is egress.Gateway.Denials, or nil where there is no gateway.
	Denials func(ctx context.Context, since uint64) ([]egress.Denial, uint64, error)
}

var _ driver.Container = Container{}

// Changes is documented on driver.Container.
func (c Container) Changes(ctx context.Context, w io.Writer) error {
	return c.PackChanges(ctx, agent.ChangesQuery{ForStep: c.Metadata.Purpose == driver.ForBake}, w)
}

// Observe is documented on driver.Container.
func (c Container) Observe(ctx context.Context) (func(context.Context) (driver.Incidents, error), error) {
	before, err := c.Condition(ctx)
	var cursor uint64
	if err == nil && c.Denials != nil {
		_, cursor, err = c.Denials(ctx, 0)
	}
	return func(ctx context.Context) (driver.Incidents, error) {
		after, err := c.Condition(ctx)
		incidents := driver.Incidents{
			OutOfMemory: after.OOMKills > before.OOMKills, OutOfProcesses: after.RefusedForks > before.RefusedForks,
			Ended: Ending(after.Halt, c.Metadata.Template),
		}
		if err == nil && c.Denials != nil {
			incidents.Denials, _, err = c.Denials(ctx, cursor)
		}
		return incidents, err
	}, err
}

// Ending is nil for an agent that has not halted.
func Ending(halt agent.Halt, t spec.Template) *driver.Ending {
	switch halt {
	case "":
		return nil
	case agent.Expired:
		return driver.EndedByLifetime(t)
	default:
		return driver.EndedByStop()
	}
}

// TracksChanges reports whether a sandbox's files may be asked for, which costs a listing at its start.
func TracksChanges(purpose driver.Purpose) bool {
	return purpose != driver.ForCommand && purpose != driver.ForCheck
}

// KeepAlive calls renew every Renewal, until the function that it returns has returned.
func KeepAlive(renew func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		ticker := time.NewTicker(Renewal)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				attempt, cancel := context.WithTimeout(ctx, Renewal)
				renew(attempt)
				cancel()
			}
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}
