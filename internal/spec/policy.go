package spec

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/egress"
)

// NoPolicy is the word for the policy that allows nothing.
const NoPolicy = "none"

const (
	maxCIDRs       = 256
	maxDomains     = 1024
	maxPorts       = 256
	maxNameservers = 3
)

// A Policy says what a sandbox may reach. The zero value allows nothing. Its JSON form
// is the "spec" attribute, so a new field must be omitted when unset.
type Policy struct {
	AllowInternetEgress bool           `json:"allow_internet_egress,omitempty"`
	AllowedEgressCIDRs  []netip.Prefix `json:"allowed_egress_cidrs,omitempty"`
	AllowedDomains      []string       `json:"allowed_domains,omitempty"`
	// AllowedPorts is empty when all are allowed.
	AllowedPorts    []uint16     `json:"allowed_ports,omitempty"`
	Nameservers     []netip.Addr `json:"nameservers,omitempty"`
	AllowClusterDNS bool         `json:"allow_cluster_dns,omitempty"`
	AllowIPv6Egress bool         `json:"allow_ipv6_egress,omitempty"`
}

// Spec returns the canonical JSON, which ParsePolicy reads back unchanged.
func (p Policy) Spec() string { return canonicalJSON(p) }

// UnmarshalJSON reads a spec.
func (p *Policy) UnmarshalJSON(data []byte) (err error) {
	if string(data) != "null" {
		*p, err = ParsePolicy(string(data))
	}
	return err
}

var _ json.Unmarshaler = (*Policy)(nil)

// AllowsNothing reports whether the policy opens no destination, not even a nameserver.
func (p Policy) AllowsNothing() bool {
	return !p.AllowInternetEgress && !p.AllowClusterDNS &&
		len(p.AllowedEgressCIDRs)+len(p.AllowedDomains)+len(p.Nameservers) == 0
}

// Rules returns the policy as a gateway enforces it.
func (p Policy) Rules() egress.Rules {
	return egress.Rules{
		Internet:    p.AllowInternetEgress,
		CIDRs:       p.AllowedEgressCIDRs,
		Domains:     p.AllowedDomains,
		Ports:       p.AllowedPorts,
		Nameservers: p.Nameservers,
		IPv6:        p.AllowIPv6Egress,
	}
}

// A PolicyPatch is a policy as users write it. A nil field has its default.
type PolicyPatch struct {
	AllowInternetEgress *bool
	AllowedEgressCIDRs  *[]string
	AllowedDomains      *[]string
	AllowedPorts        *[]int64
	Nameservers         *[]string
	AllowClusterDNS     *bool
	AllowIPv6Egress     *bool
}

// Resolve checks every value and puts the policy in canonical form.
func (p PolicyPatch) Resolve() (Policy, error) {
	var problems Problems
	policy := Policy{
		AllowInternetEgress: isTrue(p.AllowInternetEgress),
		AllowClusterDNS:     isTrue(p.AllowClusterDNS),
		AllowIPv6Egress:     isTrue(p.AllowIPv6Egress),
	}
	problems.Check("allowed_egress_cidrs", parseList(&policy.AllowedEgressCIDRs, p.AllowedEgressCIDRs, maxCIDRs, policy.parseCIDR))
	problems.Check("allowed_domains", parseList(&policy.AllowedDomains, p.AllowedDomains, maxDomains, parseDomain))
	problems.Check("allowed_ports", parseList(&policy.AllowedPorts, p.AllowedPorts, maxPorts, parsePort))
	problems.Check("nameservers", parseList(&policy.Nameservers, p.Nameservers, maxNameservers, policy.parseNameserver))
	if p.AllowedPorts != nil && len(*p.AllowedPorts) == 0 && !policy.AllowsNothing() {
		problems.Addf("allowed_ports", "is empty, which could mean all ports or none; list the ports, or leave it out to allow all")
	}
	if len(problems) > 0 {
		return Policy{}, problems
	}
	slices.SortFunc(policy.AllowedEgressCIDRs, func(a, b netip.Prefix) int {
		return cmp.Or(a.Addr().Compare(b.Addr()), cmp.Compare(a.Bits(), b.Bits()))
	})
	slices.Sort(policy.AllowedDomains)
	slices.Sort(policy.AllowedPorts)
	return policy, nil
}

func isTrue(value *bool) bool { return value != nil && *value }

// parseList keeps the first of each distinct value, in order.
func parseList[Written any, T comparable](target *[]T, written *[]Written, limit int, parse func(Written) (T, error)) error {
	if written == nil {
		return nil
	}
	if len(*written) > limit {
		return fmt.Errorf("has %d items; use at most %d", len(*written), limit)
	}
	var problems Problems
	for _, item := range *written {
		value, err := parse(item)
		problems.Check("", err)
		if err == nil && !slices.Contains(*target, value) {
			*target = append(*target, value)
		}
	}
	return problems.Err()
}

// ParsePolicy reads a YAML or JSON document, a spec, or "none".
func ParsePolicy(value string) (Policy, error) {
	if strings.TrimSpace(value) == NoPolicy {
		return Policy{}, nil
	}
	document, ok := asDocument(value)
	if !ok {
		return Policy{}, unknownPolicy(value)
	}
	var patch PolicyPatch
	d, err := decodeDocument(document, patch.fields())
	if err != nil {
		return Policy{}, err
	}
	resolved, err := patch.Resolve()
	return resolved, d.locate(err)
}

func unknownPolicy(value string) error {
	const forms = `give a YAML or JSON document, a spec, or "none"`
	switch {
	case strings.TrimSpace(value) == "":
		return errors.New("is empty; " + forms)
	case len(value) > 256:
		return errors.New("is not a network policy; " + forms)
	case checkNotFileName(value) != nil:
		return checkNotFileName(value)
	}
	return fmt.Errorf("%q is not a network policy; %s (a policy in a bucket is passed as data.sandbox_network_policy.NAME.spec)", value, forms)
}

func (p *PolicyPatch) fields() fields {
	var ignored *string
	return fields{
		"name":                  text(&ignored),
		"description":           text(&ignored),
		"allow_internet_egress": boolean(&p.AllowInternetEgress),
		"allowed_egress_cidrs":  textList(&p.AllowedEgressCIDRs),
		"allowed_domains":       textList(&p.AllowedDomains),
		"allowed_ports":         portList(&p.AllowedPorts),
		"nameservers":           textList(&p.Nameservers),
		"allow_cluster_dns":     boolean(&p.AllowClusterDNS),
		"allow_ipv6_egress":     boolean(&p.AllowIPv6Egress),
	}
}

// policy reads a policy nested in another document, as a mapping or as what ParsePolicy takes.
func policy(target **Policy) reader {
	return func(d *decoder, field string, node *yaml.Node) {
		var resolved Policy
		var err error
		if node.Kind == yaml.ScalarNode {
			resolved, err = ParsePolicy(node.Value)
		} else {
			var patch PolicyPatch
			object(patch.fields())(d, field, node)
			resolved, err = patch.Resolve()
		}
		var problems Problems
		problems.Check(field, err)
		d.problems.Check("", d.locate(problems.Err()))
		*target = &resolved
	}
}

func portList(target **[]int64) reader {
	return func(d *decoder, field string, node *yaml.Node) {
		if node.Kind != yaml.SequenceNode {
			d.fail(field, node, "must be a list, such as [80, 443]")
			return
		}
		ports := make([]int64, 0, len(node.Content))
		for _, item := range node.Content {
			item = d.follow(item)
			port, err := parseInteger(item.Value)
			if err != nil {
				d.fail(field, item, "%.40q is not a port; list each as a number, such as [80, 443], with no ranges or protocols", item.Value)
				return
			}
			ports = append(ports, port)
		}
		*target = &ports
	}
}
