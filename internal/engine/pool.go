package engine

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver/kubernetes"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/runner"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

// ValidatePool checks a pool's own settings.
func ValidatePool(pool driver.Pool) error { return kubernetes.ValidatePool(pool) }

func (e *Engine) pools() (driver.Pools, error) {
	d, err := e.driver()
	if err != nil {
		return nil, err
	}
	if pools, ok := d.(driver.Pools); ok {
		return pools, nil
	}
	return nil, fmt.Errorf(`the %s driver has no warm pools; set driver = %q in the provider, or start the instance from a template`, e.config.Driver, kubernetes.Name)
}

// CheckPools refuses, at plan time, a driver that has no pools. Pending settings put the check off.
func (e *Engine) CheckPools() error {
	if _, err := e.pools(); !errors.Is(err, ErrPending) {
		return err
	}
	return nil
}

// PutPool creates a pool, or updates the one with that ID, and returns once it is ready.
func (e *Engine) PutPool(ctx context.Context, id string, pool driver.Pool, template spec.Template) (info driver.PoolInfo, err error) {
	pools, err := e.pools()
	if err != nil {
		return info, err
	}
	launcher, err := e.Launcher()
	if err != nil {
		return info, err
	}
	config, err := launcher.Configure(ctx, runner.Request{Template: template, Purpose: driver.ForInstance})
	if err != nil {
		return info, err
	}
	if id == "" {
		return pools.CreatePool(ctx, pool, config)
	}
	if _, err := pools.InspectPool(ctx, id); err != nil { // it may be on another cluster
		return info, err
	}
	return pools.UpdatePool(ctx, pool, config)
}

// Pool takes an ID, or a bare name. Only driver.ErrNoPool means that the pool is gone.
func (e *Engine) Pool(ctx context.Context, id string) (driver.PoolInfo, error) {
	pools, err := e.pools()
	if err == nil && !strings.Contains(id, "/") {
		id, err = pools.PoolID(ctx, id)
	}
	if err != nil {
		return driver.PoolInfo{}, err
	}
	return pools.InspectPool(ctx, id)
}

// DeletePool spares the sandboxes that were claimed.
func (e *Engine) DeletePool(ctx context.Context, id string) error {
	pools, err := e.pools()
	if err != nil {
		return err
	}
	return pools.DeletePool(ctx, id)
}

func (e *Engine) claim(ctx context.Context, launcher runner.Launcher, claim driver.Claim) (*runner.Box, error) {
	pools, err := e.pools()
	if err != nil {
		return nil, err
	}
	sandbox, err := pools.Claim(ctx, claim)
	if err != nil {
		return nil, err
	}
	box, _, err := launcher.Open(ctx, sandbox.ID())
	if err != nil {
		return nil, errors.Join(err, launcher.Driver.Delete(context.WithoutCancel(ctx), sandbox.ID()))
	}
	return box, nil
}
