package cli

import (
	"errors"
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
