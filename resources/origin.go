package resources

import (
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/tfschema"
)

// origin is the arguments that describe a new sandbox.
type origin struct {
	Template      types.String `tfsdk:"template"`
	Image         types.String `tfsdk:"image"`
	NetworkPolicy types.String `tfsdk:"network_policy"`
}

func originAttributes(of string) tfschema.Attributes {
	return tfschema.Attributes{
		"template":       tfschema.Optional.String("The template of " + of + ". " + tfschema.TemplateDescription),
		"image":          tfschema.Optional.String("The image of " + of + ", in place of a template. " + tfschema.ImageDescription),
		"network_policy": tfschema.Optional.String("What " + of + " may reach, in place of its template's policy. " + tfschema.PolicyDescription),
	}
}

func (m origin) alternatives() []tfschema.Alternative {
	return []tfschema.Alternative{{Name: "template", Value: m.Template}, {Name: "image", Value: m.Image}}
}

// resolve returns nil unless the template is set, known and valid.
func (m origin) resolve(d *tfschema.Decoder) *spec.Template {
	template, policy := d.Origin(m.Template, m.Image), d.Policy(m.NetworkPolicy)
	switch {
	case m.NetworkPolicy.IsNull():
		return template
	case m.Template.IsNull() && m.Image.IsNull():
		d.Problems.Addf("network_policy", "applies to a whole sandbox, from its start; set it on the instance or in its template")
	case template != nil && policy != nil:
		return new(template.WithPolicy(*policy))
	}
	return nil
}
