package spec

import (
	"net/netip"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/egress"
)

const dnsPort = 53

// An egressRule opens some ports of some peers.
type egressRule struct {
	field string
	// peers and ports are empty when the rule is for all of them.
	peers []egressPeer
	ports []egressPort
}

// An egressPeer is a block of addresses, or else the cluster's resolver.
type egressPeer struct {
	field string
	block netip.Prefix
	// ranges is block less its exceptions.
	ranges []netip.Prefix
}

// An egressPort is a range of TCP ports, or else UDP's port for DNS. A range from 0 is all of TCP.
type egressPort struct {
	first, last int64
	udp         bool
}

func (r *egressRule) read(d *decoder, field string, node *yaml.Node) {
	r.field = field
	object(fields{"to": listOf(&r.peers, (*egressPeer).read), "ports": listOf(&r.ports, (*egressPort).read)})(d, field, node)
	if len(r.peers) > maxCIDRs || len(r.ports) > maxPorts {
		d.reject(field, "is too long; list at most %d peers and %d ports", maxCIDRs, maxPorts)
	}
}

// allowsDNS reports whether the rule lets a query through.
func (r egressRule) allowsDNS() bool {
	return len(r.ports) == 0 || slices.ContainsFunc(r.ports, func(p egressPort) bool { return p.udp })
}

// onlyDNS reports whether the rule is there for lookups and nothing else.
func (r egressRule) onlyDNS() bool {
	return len(r.ports) > 0 && r.allowsDNS() &&
		!slices.ContainsFunc(r.ports, func(p egressPort) bool { return p.first != dnsPort || p.last != dnsPort })
}

// targets is the rule's peers, with "anywhere" written out.
func (r egressRule) targets() []egressPeer {
	if len(r.peers) > 0 {
		return r.peers
	}
	return []egressPeer{{r.field, allIPv4, []netip.Prefix{allIPv4}}, {r.field, allIPv6, []netip.Prefix{allIPv6}}}
}

// addPorts adds the rule's TCP ports to open, in which 0 alone stands for all.
func (r egressRule) addPorts(open map[int64]bool) {
	if open[0] || len(r.ports) == 0 || slices.ContainsFunc(r.ports, func(p egressPort) bool { return p.first == 0 }) {
		clear(open)
		open[0] = true
		return
	}
	for _, p := range r.ports {
		// One port past the limit is enough to have the policy refused.
		for port := p.first; port <= p.last && !p.udp && len(open) <= maxPorts; port++ {
			open[port] = true
		}
	}
}

func (r egressRule) reaches(addr netip.Addr) bool {
	return slices.ContainsFunc(r.targets(), func(p egressPeer) bool { return p.reaches(addr) })
}

func (p egressPeer) reaches(addr netip.Addr) bool {
	return slices.ContainsFunc(p.ranges, func(r netip.Prefix) bool { return r.Contains(addr) })
}

func (p egressPeer) isResolver() bool { return !p.block.IsValid() }

func (p *egressPort) read(d *decoder, field string, node *yaml.Node) {
	var protocol *string
	var first, last *int64
	port := func(target **int64) reader { return checked(target, portNumber, between(1, 65535)) }
	before := len(d.problems)
	object(fields{"protocol": text(&protocol), "port": port(&first), "endPort": port(&last)})(d, field, node)
	p.first, p.last, p.udp = valueOf(first), max(valueOf(first), valueOf(last)), valueOf(protocol) == "UDP"
	switch {
	case len(d.problems) > before:
	case last != nil && (first == nil || *last < *first):
		d.reject(field+".endPort", "needs a port that is no greater; set port to the start of the range")
	case p.udp && p.first == dnsPort && p.last == dnsPort:
	case protocol != nil && *protocol != "TCP":
		d.reject(field+".protocol", "%.80q cannot be honoured: only TCP gets out, and UDP to port 53; remove this port", *protocol)
	case p.first == 1 && p.last == 65535:
		p.first = 0
	case p.last-p.first >= maxPorts:
		d.reject(field+".endPort", "cannot be honoured: a policy lists at most %d ports; narrow the range, or allow all ports", maxPorts)
	}
}

func portNumber(target **int64) reader {
	return scalar(target, "a port's number, such as 443", func(s string) (int64, error) { return strconv.ParseInt(s, 10, 64) })
}

func (p *egressPeer) read(d *decoder, field string, node *yaml.Node) {
	var cidr *string
	var except *[]string
	var namespaces, pods labelSelector
	before := len(d.problems)
	p.field = field
	object(fields{
		"ipBlock":           object(fields{"cidr": text(&cidr), "except": textList(&except)}),
		"namespaceSelector": namespaces.read,
		"podSelector":       pods.read,
	})(d, field, node)
	switch selects := namespaces.written || pods.written; {
	case len(d.problems) > before:
	case selects == (cidr != nil):
		d.reject(field, "needs either ipBlock.cidr or selectors; give each peer an item of its own")
	case cidr != nil:
		p.readBlock(d, *cidr, valueOf(except))
	case !namespaces.written || !namespaces.admits("kubernetes.io/metadata.name", "kube-system") || !pods.admits("k8s-app", "kube-dns"):
		d.reject(field, noSelectors)
	}
}

const noSelectors = "cannot be honoured: a policy selects no pods but the cluster's resolver, on port 53; give the addresses as an ipBlock"

func (p *egressPeer) readBlock(d *decoder, cidr string, except []string) {
	field := p.field + ".ipBlock"
	block, err := Policy{AllowIPv6Egress: true}.parseCIDR(cidr)
	if err != nil {
		d.check(field+".cidr", err)
		return
	}
	p.block, p.ranges = block, []netip.Prefix{block}
	for _, written := range except {
		hole, err := netip.ParsePrefix(written)
		if err != nil || !covers(block, hole) {
			d.reject(field+".except", "%.80q is not a CIDR inside %s; correct or remove it", written, block)
			return
		}
		if p.ranges = subtract(p.ranges, hole.Masked()); len(p.ranges) > maxCIDRs {
			d.reject(field+".except", "cannot be honoured: it splits the block into over %d ranges; list fewer exceptions", maxCIDRs)
			return
		}
	}
	p.ranges = slices.DeleteFunc(p.ranges, egress.Unreachable)
}

type labelSelector struct {
	written bool
	labels  map[string]*string
}

func (s *labelSelector) read(d *decoder, field string, node *yaml.Node) {
	s.written = true
	object(fields{
		"matchLabels":      dictionary(&s.labels, text),
		"matchExpressions": refused("a policy selects no pods by expression; use matchLabels for the cluster's resolver, and else an ipBlock"),
	})(d, field, node)
}

// admits reports whether the selector asks for no label but this one.
func (s labelSelector) admits(key, value string) bool {
	return len(s.labels) == 0 || (len(s.labels) == 1 && valueOf(s.labels[key]) == value)
}
