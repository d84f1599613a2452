package cli

import (
	"context"
	"errors"
	"math"

	"github.com/spf13/cobra"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

func (a *app) rm() *cobra.Command {
	command := &cobra.Command{Use: "rm [--discard | --snapshot NAME] ID...", Short: "Delete sandboxes, each after its termination snapshot", Args: between(1, math.MaxInt)}
	discard := command.Flags().Bool("discard", false, "take no termination snapshot")
	snapshot := command.Flags().String("snapshot", "", "take it under this `name` in the bucket, whatever the sandbox says")
	command.MarkFlagsMutuallyExclusive("discard", "snapshot")
	command.RunE = func(command *cobra.Command, ids []string) (err error) {
		var target *driver.SnapshotTarget
		if *snapshot != "" {
			if err := spec.CheckName(*snapshot); err != nil {
				return err
			}
			target = &driver.SnapshotTarget{Name: *snapshot}
		}
		for _, id := range ids {
			err = errors.Join(err, a.remove(command.Context(), id, target, *discard))
		}
		return err
	}
	return command
}

func (a *app) remove(ctx context.Context, id string, target *driver.SnapshotTarget, discard bool) error {
	launcher, err := a.Launcher()
	if err != nil {
		return err
	}
	// To Terraform, gone is as good as deleted. Here it is more likely a slip.
	if _, err := launcher.Driver.Open(ctx, id); errors.Is(err, driver.ErrNotFound) {
		return err
	}
	if discard {
		return a.DiscardInstance(ctx, id)
	}
	return a.DeleteInstance(ctx, id, target, warn)
}
