package spec

import (
	"maps"
	"net/netip"
	"slices"

	"go.yaml.in/yaml/v3"
)

// The resolvers that Agent Sandbox gives a pod that may reach only the internet.
var publicResolvers = []netip.Addr{netip.MustParseAddr("8.8.8.8"), netip.MustParseAddr("1.1.1.1")}

const (
	egressField      = "spec.networkPolicy.egress"
	nameserversField = podField + ".dnsConfig.nameservers"
)

type manifestNetwork struct {
	hasPolicy   bool
	rules       []egressRule
	dnsPolicy   *string
	nameservers *[]string
}

func (n *manifestNetwork) readPolicy(d *decoder, field string, node *yaml.Node) {
	n.hasPolicy = true
	object(fields{
		"egress":  listOf(&n.rules, (*egressRule).read),
		"ingress": refused("a template lets nothing connect into a sandbox; remove it, and admit the router with sandbox_warm_pool.ingress_from"),
	})(d, field, node)
}

func (n *manifestNetwork) dnsFields() fields {
	return fields{
		"dnsPolicy": func(d *decoder, field string, node *yaml.Node) {
			only("the network policy chooses the resolver", "ClusterFirst", "None")(d, field, node)
			n.dnsPolicy = &node.Value
		},
		"dnsConfig": object(fields{"nameservers": textList(&n.nameservers)}.
			and(allRefused("a policy sets only nameservers; remove it, and use full names", "searches", "options"))),
	}
}

// policy never opens what the manifest does not.
func (n *manifestNetwork) policy(d *decoder) Policy {
	if !n.hasPolicy {
		n.rules = []egressRule{{peers: []egressPeer{publicPeer(allIPv4), publicPeer(allIPv6)}}}
	}
	peers, ports := n.destinations(d)
	nameservers, clusterDNS := n.resolvers(d)
	var ranges []netip.Prefix
	for _, peer := range peers {
		ranges = append(ranges, peer.ranges...)
	}
	ipv6 := slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Addr().Is6() }) || slices.ContainsFunc(nameservers, netip.Addr.Is6)

	// Internet egress also opens lookups, and all of IPv6 once that is on. Short of that, ranges say it exactly.
	internet := coversAll(ranges, publicIPv4) && (!ipv6 || coversAll(ranges, publicIPv6))
	if internet && !clusterDNS && len(nameservers) == 0 {
		nameservers = slices.DeleteFunc(slices.Clone(publicResolvers), func(addr netip.Addr) bool { return !n.mayAsk(addr) })
		internet = len(nameservers) > 0
	}
	var cidrs []netip.Prefix
	for _, peer := range peers {
		if !internet || !peer.isInternet() {
			cidrs = append(cidrs, peer.ranges...)
		}
	}
	patch := PolicyPatch{
		AllowInternetEgress: &internet, AllowClusterDNS: &clusterDNS, AllowIPv6Egress: &ipv6,
		AllowedEgressCIDRs: texts(cidrs), Nameservers: texts(nameservers),
	}
	if len(ports) > 0 {
		patch.AllowedPorts = &ports
	}
	policy, err := patch.Resolve()
	var problems Problems
	problems.Check("", err)
	for _, p := range problems {
		d.reject(egressField, "cannot be honoured: as a policy, its %s %s", p.Field, p.Message)
	}
	return policy
}

func texts[T interface{ String() string }](values []T) *[]string {
	list := make([]string, len(values))
	for i, value := range values {
		list[i] = value.String()
	}
	return &list
}

func publicPeer(all netip.Prefix) egressPeer {
	return egressPeer{block: all, ranges: subtract([]netip.Prefix{all}, siteRanges...)}
}

// isInternet reports whether the peer is a whole family of addresses with no site's own range.
func (p egressPeer) isInternet() bool {
	return p.block.Bits() == 0 && !slices.ContainsFunc(p.ranges, func(r netip.Prefix) bool {
		return slices.ContainsFunc(siteRanges, r.Overlaps)
	})
}

// destinations gives the peers and the TCP ports that all of them must share, or none for every port.
func (n *manifestNetwork) destinations(d *decoder) (peers []egressPeer, ports []int64) {
	var open []map[int64]bool // for each peer; port 0 stands for all
	for _, rule := range n.rules {
		if rule.onlyDNS() {
			continue
		}
		for _, peer := range rule.targets() {
			i := slices.IndexFunc(peers, func(p egressPeer) bool { return slices.Equal(p.ranges, peer.ranges) })
			switch {
			case peer.isResolver():
				d.reject(peer.field, noSelectors)
				continue
			case i < 0 && len(peers) == maxCIDRs:
				d.reject(egressField, "has over %d blocks; list fewer", maxCIDRs)
				return nil, nil
			case i < 0:
				i, peers, open = len(peers), append(peers, peer), append(open, map[int64]bool{})
			}
			rule.addPorts(open[i])
		}
	}
	for i, peer := range peers {
		if !maps.Equal(open[i], open[0]) {
			d.reject(peer.field, "cannot be honoured: its ports differ from those of %s, and a policy has one list for all destinations; give them the same ports", peers[0].field)
			return nil, nil
		}
	}
	if len(peers) == 0 || open[0][0] {
		return peers, nil
	}
	return peers, slices.Sorted(maps.Keys(open[0]))
}

// resolvers gives the nameservers that the pod names, or else whether it may ask the cluster's.
func (n *manifestNetwork) resolvers(d *decoder) (nameservers []netip.Addr, cluster bool) {
	d.check(nameserversField, parseList(&nameservers, n.nameservers, maxNameservers, Policy{AllowIPv6Egress: true}.parseNameserver))
	own := valueOf(n.dnsPolicy) == "None"
	switch named := len(valueOf(n.nameservers)) > 0; {
	case own && !named:
		d.reject(podField+".dnsPolicy", "None needs dnsConfig.nameservers; list them, or remove it")
	case named && !own:
		d.reject(nameserversField, "cannot be honoured beside the usual resolver; set dnsPolicy to None, to use these alone")
	}
	for _, addr := range nameservers {
		if !n.mayAsk(addr) {
			d.reject(nameserversField, "the network policy does not let a query reach %s; allow it UDP port 53 under %s", addr, egressField)
		}
	}
	for _, rule := range n.rules {
		if !own && rule.allowsDNS() && (len(rule.peers) == 0 || slices.ContainsFunc(rule.peers, egressPeer.isResolver)) {
			cluster = true
		}
		for _, peer := range rule.peers {
			if rule.onlyDNS() && !peer.isResolver() && !slices.ContainsFunc(nameservers, peer.reaches) {
				d.reject(peer.field, "cannot be honoured: queries go only to the pod's resolvers; name this one in dnsConfig.nameservers with dnsPolicy None, or remove it")
			}
		}
	}
	return nameservers, cluster
}

func (n *manifestNetwork) mayAsk(resolver netip.Addr) bool {
	return slices.ContainsFunc(n.rules, func(r egressRule) bool { return r.allowsDNS() && r.reaches(resolver) })
}
