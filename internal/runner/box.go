// Package runner starts sandboxes from templates, runs commands in them and makes
// their results, in the same way on every driver.
package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent/wire"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/image"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

// cleanupTimeout bounds work that must go on after the user has interrupted.
const cleanupTimeout = 5 * time.Minute

// A Launcher starts and finds sandboxes.
type Launcher struct {
	Driver driver.Driver
	Images *image.Loader
}

// A Request is a sandbox to start.
type Request struct {
	Template spec.Template
	// Image, when set, is the template's image, already loaded.
	Image *image.Image
	// Above is as in driver.Config.
	Above       string
	Purpose     driver.Purpose
	Labels      spec.Labels
	Termination *driver.SnapshotTarget
}

// A Box is a sandbox together with what it was made from.
type Box struct {
	driver.Sandbox
	driver.Metadata
	owner driver.Driver
}

// Configure loads a request's images and fills in its defaults. It refuses what the driver cannot enforce.
func (l Launcher) Configure(ctx context.Context, request Request) (driver.Config, error) {
	capabilities, err := l.Driver.Capabilities(ctx)
	if err != nil {
		return driver.Config{}, err
	}
	if _, err := capabilities.Check(driver.Demand{Template: request.Template, Purpose: request.Purpose}); err != nil {
		return driver.Config{}, err
	}
	return l.configure(ctx, request, capabilities.Platform)
}

// Launch starts a sandbox that ends with this process, unless it is detached.
func (l Launcher) Launch(ctx context.Context, request Request) (*Box, error) {
	config, err := l.Configure(ctx, request)
	if err != nil {
		return nil, err
	}
	sandbox, err := l.Driver.Create(ctx, config)
	if err != nil {
		return nil, err
	}
	return &Box{Sandbox: sandbox, Metadata: config.Metadata, owner: l.Driver}, nil
}

// Throwaway starts a sandbox, waits until it is ready, hands it to use, and always removes it.
func (l Launcher) Throwaway(ctx context.Context, request Request, use func(*Box) error) (err error) {
	box, err := l.Launch(ctx, request)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, box.Delete(ctx)) }()
	if err := box.WaitReady(ctx); err != nil {
		return err
	}
	return use(box)
}

// Open finds a sandbox, running or not.
func (l Launcher) Open(ctx context.Context, id string) (*Box, driver.Info, error) {
	sandbox, err := l.Driver.Open(ctx, id)
	if err != nil {
		return nil, driver.Info{}, err
	}
	info, err := sandbox.Info(ctx)
	return &Box{Sandbox: sandbox, Metadata: info.Metadata, owner: l.Driver}, info, err
}

// Delete removes the sandbox, even when ctx has been cancelled.
func (b *Box) Delete(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if err := b.owner.Delete(ctx, b.ID()); err != nil {
		return fmt.Errorf("removing sandbox %s: %w", b.ID(), err)
	}
	return nil
}

// Explain replaces a broken connection with the reason that the sandbox ended, if it has.
func (b *Box) Explain(ctx context.Context, err error) error {
	if !errors.Is(err, wire.ErrBroken) {
		return err
	}
	// The driver may learn of the end a moment after the connection does.
	for range 20 {
		info, infoErr := b.Info(ctx)
		switch {
		case errors.Is(infoErr, driver.ErrNotFound):
			return fmt.Errorf("the sandbox expired or was removed meanwhile: %w", infoErr)
		case infoErr != nil:
			return err
		case info.Ended != nil:
			return info.Ended
		}
		time.Sleep(50 * time.Millisecond)
	}
	return err
}

func (l Launcher) configure(ctx context.Context, request Request, platform v1.Platform) (config driver.Config, err error) {
	t := request.Template
	config = driver.Config{
		Above:    request.Above,
		Policy:   t.NetworkPolicy,
		Lifetime: time.Duration(t.LifetimeSeconds) * time.Second,
		Metadata: driver.Metadata{
			Purpose: request.Purpose, Labels: request.Labels, Template: t, Termination: request.Termination,
			Containers: map[string]driver.ContainerMetadata{},
		},
	}
	base := request.Image
	if base == nil {
		if base, err = l.Images.LoadText(ctx, t.Image, platform); err != nil {
			return config, err
		}
	}
	addContainer(&config, spec.MainContainer, base, t)

	for _, name := range slices.Sorted(maps.Keys(t.Sidecars)) {
		sidecar := t.Sidecars[name]
		loaded, err := l.Images.LoadText(ctx, sidecar.Image, platform)
		if err != nil {
			return config, fmt.Errorf("sidecar %q: %w", name, err)
		}
		// A sidecar is a service, so unlike the main container it runs as its image says.
		settings := spec.Template{
			Command: sidecar.Command, Env: sidecar.Env, Limits: sidecar.Limits, AllowExecute: t.AllowExecute,
			WorkingDir: path.Join("/", loaded.Config.Config.WorkingDir),
		}
		if len(settings.Command) == 0 {
			settings.Command = slices.Concat(loaded.Config.Config.Entrypoint, loaded.Config.Config.Cmd)
		}
		addContainer(&config, name, loaded, settings)
	}
	return config, nil
}

func addContainer(config *driver.Config, name string, from *image.Image, t spec.Template) {
	settings := from.Config.Config
	env := spec.ImageEnv(settings.Env).With(t.Env)
	imageDir := path.Join("/", settings.WorkingDir)
	if imageDir == "/" { // what an image has when it names none
		imageDir = spec.DefaultWorkingDir
	}
	config.Containers = append(config.Containers, driver.ContainerConfig{
		Name: name, Image: from, Limits: t.Limits, ReadOnlyRoot: t.ReadOnlyRoot,
		Boot: agent.Boot{
			User:         cmp.Or(t.User, settings.User),
			WorkingDir:   cmp.Or(t.WorkingDir, imageDir),
			Env:          env.Pairs(),
			Command:      t.Command,
			Probe:        probeOf(t.Ready),
			AllowExecute: t.AllowExecute,
			// The agent holds output in memory, which counts against the limit.
			OutputBytes: int(min(t.Memory/128, agent.OutputBufferBytes)),
		},
	})
	metadata := driver.ContainerMetadata{Platform: from.Platform().String(), Path: env["PATH"]}
	if from.Origin.IsPinned() {
		metadata.Image = from.Origin.Absolute().String()
	}
	config.Metadata.Containers[name] = metadata
}

func probeOf(ready string) []string { return spec.Command{Run: ready}.Invocation(nil).Argv }
