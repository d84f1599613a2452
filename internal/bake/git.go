package bake

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/runner"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/source/git"
)

func (r Recipe) credentials(step Step) git.Credentials {
	value := func(key string) string { return cmp.Or(r.Secrets.Env[key], r.Secrets.Files[key]) }
	return git.Credentials{Token: value(step.Git.TokenSecret), SSHKey: value(step.Git.SSHKeySecret), KnownHosts: step.Git.KnownHosts}
}

// resolveRefs adds to inputs the commit of each git step that has none pinned.
func (b Baker) resolveRefs(ctx context.Context, recipe Recipe, inputs Inputs) (err error) {
	for _, step := range recipe.Steps {
		if step.Git == nil || inputs.Commits[recipe.refKey(step)] != "" {
			continue
		}
		if inputs.Commits[recipe.refKey(step)], err = git.Resolve(ctx, step.Git.Checkout, recipe.credentials(step)); err != nil {
			return fmt.Errorf("step %q: %w", step.Name, err)
		}
	}
	return nil
}

func (b Baker) checkOut(ctx context.Context, box *runner.Box, recipe Recipe, step Step, inputs Inputs) error {
	if step.Git == nil {
		return nil
	}
	made, err := b.Git.CheckOut(ctx, box, runner.CheckoutJob{
		Checkout: step.Git.Checkout, Credentials: recipe.credentials(step), Commit: inputs.Commits[recipe.refKey(step)],
		Force: true, // what is there came from the base or an earlier step, which keep it
	})
	for _, omission := range made.Omissions {
		b.Warn(fmt.Sprintf("Step %q: %s", step.Name, omission))
	}
	return err
}
