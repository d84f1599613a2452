package resources

import (
	"context"
	"fmt"
	"time"

	"github.com/hashicorp/terraform-plugin-framework-timeouts/resource/timeouts"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
)

// timeoutsAttribute has a limit for each operation that described has a description of.
func timeoutsAttribute(ctx context.Context, described timeouts.Opts) schema.Attribute {
	described.Create, described.Update, described.Delete = described.CreateDescription != "", described.UpdateDescription != "", described.DeleteDescription != ""
	attribute := timeouts.Attributes(ctx, described).(schema.SingleNestedAttribute) // every test goes through here
	attribute.MarkdownDescription = "Time limits, such as `90s` or `1h30m`. Default: none."
	return attribute
}

// A timeoutReader is one of the methods of timeouts.Value.
type timeoutReader func(context.Context, time.Duration) (time.Duration, diag.Diagnostics)

// withTimeout applies a value of the timeouts attribute. There is no limit by default.
func withTimeout(ctx context.Context, diags *diag.Diagnostics, name string, read timeoutReader) (context.Context, context.CancelFunc) {
	limit, problems := read(ctx, 0)
	diags.Append(problems...)
	if limit <= 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("it took over the %s of timeouts.%s; raise that", limit, name))
}
