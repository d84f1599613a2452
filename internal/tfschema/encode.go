package tfschema

import (
	"context"
	"maps"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"
)

// OptionalString is null for "".
func OptionalString(text string) types.String {
	if text == "" {
		return types.StringNull()
	}
	return types.StringValue(text)
}

// StringOrUnknown is unknown for "".
func StringOrUnknown(text string) types.String {
	if text == "" {
		return types.StringUnknown()
	}
	return types.StringValue(text)
}

// OptionalInt64 is null for 0.
func OptionalInt64(number int64) types.Int64 {
	if number == 0 {
		return types.Int64Null()
	}
	return types.Int64Value(number)
}

// Time is RFC 3339, and null for the zero time.
func Time(t time.Time) types.String {
	if t.IsZero() {
		return types.StringNull()
	}
	return types.StringValue(t.UTC().Format(time.RFC3339))
}

// Strings is never null.
func Strings(items []string) types.List {
	elements := make([]attr.Value, len(items))
	for i, item := range items {
		elements[i] = types.StringValue(item)
	}
	return types.ListValueMust(types.StringType, elements)
}

// StringMap is never null.
func StringMap(entries map[string]string) types.Map { return MapOf(entries, types.StringValue) }

// MapOf makes a map of strings, with convert applied to each value.
func MapOf[V any](entries map[string]V, convert func(V) types.String) types.Map {
	elements := make(map[string]attr.Value, len(entries))
	for key, value := range entries {
		elements[key] = convert(value)
	}
	return types.MapValueMust(types.StringType, elements)
}

// RefreshedMap returns what was found, but keeps the state's spelling when that means the
// same: a null map, an empty one and null values are all "no entry".
func RefreshedMap(state types.Map, found map[string]string) types.Map {
	if maps.Equal(new(Decoder).StringMap(state), found) {
		return state
	}
	return StringMap(found)
}

// RefreshedString is RefreshedMap for text, where null and "" mean the same.
func RefreshedString(state types.String, found string) types.String {
	if state.ValueString() == found {
		return state
	}
	return OptionalString(found)
}

// RefreshedInt is RefreshedMap for a number, where null means the default.
func RefreshedInt(state types.Int64, found, byDefault int) types.Int64 {
	if state.IsNull() && found == byDefault {
		return state
	}
	return types.Int64Value(int64(found))
}

// ObjectType is the type of an object with these attributes.
func ObjectType(attributes Attributes) attr.Type {
	return schema.NestedAttributeObject{Attributes: attributes}.Type()
}

// ObjectList encodes models as a list that is never null.
func ObjectList[T any](ctx context.Context, diags *diag.Diagnostics, attributes Attributes, models []T) types.List {
	list, problems := types.ListValueFrom(ctx, ObjectType(attributes), append([]T{}, models...))
	diags.Append(problems...)
	return list
}

// ObjectMap encodes models as a map.
func ObjectMap[T any](ctx context.Context, diags *diag.Diagnostics, attributes Attributes, models map[string]T) types.Map {
	value, problems := types.MapValueFrom(ctx, ObjectType(attributes), models)
	diags.Append(problems...)
	return value
}
