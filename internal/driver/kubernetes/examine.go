package kubernetes

import (
	"context"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

// Examine starts a sandbox of the helper image, as far as the proof that its policy is enforced.
func (d *kubeDriver) Examine(ctx context.Context) error {
	b, err := d.prepare(ctx, driver.Config{})
	if err != nil {
		return err
	}
	b.Containers = []driver.ContainerConfig{{Name: spec.MainContainer, Limits: smallLimits, Boot: agent.Boot{User: "65534:65534", WorkingDir: "/"}}}
	b.images = []string{d.options.Placement.HelperImage}
	return d.try(ctx, &b)
}

// try launches a sandbox and removes it, having run nothing in it.
func (d *kubeDriver) try(ctx context.Context, b *blueprint) error {
	trial, _, err := d.launch(ctx, b)
	if err != nil {
		return err
	}
	return d.abandon(ctx, trial.name, nil)
}
