package datasources

import (
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/tfschema"
)

const filterDescription = "List only those that have all of these labels."

// listing is what the data sources that list a bucket share.
type listing struct {
	Bucket types.String `tfsdk:"bucket"`
	Labels types.Map    `tfsdk:"labels"`
	Names  types.List   `tfsdk:"names"`
}

func listingAttributes() tfschema.Attributes {
	return tfschema.Attributes{
		"bucket": tfschema.AddressAttributes()["bucket"],
		"labels": tfschema.Optional.StringMap(filterDescription),
		"names":  tfschema.Computed.Strings("The name of each one listed, in order."),
	}
}

func (m listing) validate(d *tfschema.Decoder) {
	d.Checked("bucket", m.Bucket, tfschema.CheckBucket)
	d.Labels(m.Labels)
}

// listedEntry is the start of every item.
type listedEntry struct {
	Name        types.String `tfsdk:"name"`
	Description types.String `tfsdk:"description"`
	Labels      types.Map    `tfsdk:"labels"`
}

func listedEntryAttributes() tfschema.Attributes {
	return tfschema.Attributes{
		"name":        tfschema.Computed.String("The name in the bucket."),
		"description": tfschema.Computed.String("Its description."),
		"labels":      tfschema.Computed.StringMap("Its labels."),
	}
}

// list encodes the records that have the listing's labels, and fills in its names.
func list[Record, Item any](m *listing, records []Record, entryOf func(Record) bucket.Entry, encode func(listedEntry, Record) Item) (items []Item) {
	filter := new(tfschema.Decoder).Labels(m.Labels)
	var names []string
	for _, record := range records {
		if entry := entryOf(record); entry.Labels.Match(filter) {
			listed := listedEntry{Name: types.StringValue(entry.Name), Description: types.StringValue(entry.Description), Labels: tfschema.StringMap(entry.Labels)}
			names, items = append(names, entry.Name), append(items, encode(listed, record))
		}
	}
	m.Names = tfschema.Strings(names)
	return items
}
