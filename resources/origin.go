package resources

import (
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/tfschema"
)

// origin is the arguments that describe a new sandbox.
type origin struct {
	Template types.String `tfsdk:"template"`
	Image    types.String `tfsdk:"image"`
}

func originAttributes(of string) tfschema.Attributes {
	return tfschema.Attributes{
		"template": tfschema.Optional.String("The template of " + of + ". " + tfschema.TemplateDescription),
		"image":    tfschema.Optional.String("The image of " + of + ", in place of a template."),
	}
}

func (m origin) alternatives() []tfschema.Alternative {
	return []tfschema.Alternative{{Name: "template", Value: m.Template}, {Name: "image", Value: m.Image}}
}

// resolve returns nil unless the template is set, known and valid.
func (m origin) resolve(d *tfschema.Decoder) *spec.Template {
	return d.Origin(m.Template, m.Image)
}
