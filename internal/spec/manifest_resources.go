package spec

import (
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
)

// resourceList reads limits or requests.
func resourceList(p *LimitsPatch) reader {
	return func(d *decoder, field string, node *yaml.Node) {
		known := fields{"cpu": text(&p.CPU), "memory": text(&p.Memory), "ephemeral-storage": text(&p.EphemeralStorage)}
		// Devices and huge pages have free names, and are no misspellings.
		for i := 0; i < len(node.Content); i += 2 {
			if name := node.Content[i].Value; strings.Contains(name, "/") || strings.HasPrefix(name, "hugepages-") {
				known[name] = refused("a sandbox gets only cpu, memory and ephemeral-storage; remove it")
			}
		}
		object(known)(d, field, node)
	}
}

// checkResources accepts a request that its limit covers, since a template has one figure for both.
func (c *manifestContainer) checkResources(d *decoder) {
	for _, r := range []struct {
		name           string
		limit, request *string
		alone          LimitsPatch
	}{
		{"cpu", c.limits.CPU, c.requests.CPU, LimitsPatch{CPU: c.limits.CPU}},
		{"memory", c.limits.Memory, c.requests.Memory, LimitsPatch{Memory: c.limits.Memory}},
		{"ephemeral-storage", c.limits.EphemeralStorage, c.requests.EphemeralStorage, LimitsPatch{EphemeralStorage: c.limits.EphemeralStorage}},
	} {
		_, err := r.alone.Apply(Limits{})
		d.check(c.field+".resources.limits."+r.name, err)
		if err != nil || r.request == nil {
			continue
		}
		field := c.field + ".resources.requests." + r.name
		request, ok := parseQuantity(*r.request)
		limit, _ := parseQuantity(valueOf(r.limit))
		switch {
		case !ok:
			d.reject(field, `%.80q is not a quantity; write one such as "500m" or "256Mi"`, *r.request)
		case request.Cmp(limit) <= 0:
		case r.limit == nil:
			d.reject(field, "cannot be honoured: a template has only limits; add limits.%s of at least %s, or remove it", r.name, *r.request)
		default:
			d.reject(field, "%s is over the limit of %s; lower it, or raise the limit", *r.request, *r.limit)
		}
	}
}

func parseQuantity(written string) (resource.Quantity, bool) {
	if !quantityPattern.MatchString(written) {
		return resource.Quantity{}, false
	}
	quantity, err := resource.ParseQuantity(written)
	return quantity, err == nil
}
