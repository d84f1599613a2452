package cli

import (
	"errors"
	"fmt"
	"math"

	"github.com/spf13/cobra"
)

func (a *app) rm() *cobra.Command {
	command := &cobra.Command{Use: "rm [--discard] ID...", Short: "Delete sandboxes, each after its termination snapshot", Args: between(1, math.MaxInt)}
	discard := command.Flags().Bool("discard", false, "take no termination snapshot")
	command.RunE = func(command *cobra.Command, ids []string) (err error) {
		remove := a.DeleteInstance
		if *discard {
			remove = a.DiscardInstance
		}
		for _, id := range ids {
			err = errors.Join(err, remove(command.Context(), id))
		}
		return err
	}
	return command
}

func (a *app) gc() *cobra.Command {
	command := &cobra.Command{Use: "gc", Short: "Remove expired sandboxes, each after its termination snapshot, and what dead processes left", Args: between(0, 0)}
	dryRun := command.Flags().Bool("dry-run", false, "only say what would be removed")
	cache := command.Flags().Bool("cache", false, "also remove the unpacked images, which are fetched again when needed")
	command.RunE = func(command *cobra.Command, _ []string) error {
		verb := "removed"
		if *dryRun {
			verb = "would remove"
		}
		collected, err := a.CollectSandboxes(command.Context(), *dryRun)
		for _, id := range collected {
			fmt.Println(verb, "sandbox", id)
		}
		if *cache && err == nil && !*dryRun {
			err = a.ClearCache(command.Context())
		}
		if *cache && err == nil {
			fmt.Println(verb, "the unpacked images")
		}
		return err
	}
	return command
}
