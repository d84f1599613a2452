package tfschema

import (
	"context"
	"errors"
	"regexp"
	"strconv"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

var fieldStart = regexp.MustCompile(`^([a-z_0-9]+)(?:\[(\d+)\])?`)

// OK adds err, if any, to diags under summary, and says whether diags is free of errors.
// Problems with arguments are attached to those arguments instead.
func OK(diags *diag.Diagnostics, summary string, err error) bool {
	problems, aboutArguments := err.(spec.Problems) //nolint:errorlint // a wrapped one needs its context shown
	switch {
	case err == nil:
	case aboutArguments:
		for _, problem := range problems {
			addProblem(diags, problem)
		}
	case errors.Is(err, context.Canceled):
		diags.AddError(summary, "It was interrupted: "+err.Error())
	default:
		diags.AddError(summary, err.Error())
	}
	return !diags.HasError()
}

func addProblem(diags *diag.Diagnostics, problem spec.Problem) {
	parts := fieldStart.FindStringSubmatch(problem.Field)
	if parts == nil {
		diags.AddError("Invalid configuration", problem.Error())
		return
	}
	at := path.Root(parts[1])
	if index, err := strconv.Atoi(parts[2]); err == nil {
		at = at.AtListIndex(index)
	}
	diags.AddAttributeError(at, "Invalid "+parts[1], problem.Error())
}

// Enforceable reports the answer of one of the engine's plan-time checks.
func Enforceable(diags *diag.Diagnostics, warning string, err error) bool {
	if warning != "" {
		diags.AddWarning("Not everything is enforced", warning)
	}
	return OK(diags, "Sandboxes cannot run", err)
}

// WarnMissing explains a plan that is unknown because local files do not exist yet.
func WarnMissing(diags *diag.Diagnostics, missing []string) {
	for _, local := range missing {
		diags.AddWarning("A local file does not exist yet",
			strconv.Quote(local)+" is missing. The apply will fail unless another resource creates it first.")
	}
}

// Collect adds more to diags, and says whether diags is free of errors.
func Collect(diags *diag.Diagnostics, more diag.Diagnostics) bool {
	diags.Append(more...)
	return !diags.HasError()
}
