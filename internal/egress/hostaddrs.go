package egress

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const hostAddressesLifetime = time.Second

// hostAddresses knows the host's own addresses, which can change while a sandbox runs.
type hostAddresses struct {
	list       func() ([]net.Addr, error)
	neighbours []netip.Prefix

	mu      sync.Mutex
	known   []netip.Addr
	expires time.Time
}

// contains errs towards yes, which denies.
func (h *hostAddresses) contains(addr netip.Addr) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Now().After(h.expires) {
		listed, err := h.list()
		if err != nil {
			return true
		}
		h.known, h.expires = nil, time.Now().Add(hostAddressesLifetime)
		for _, own := range listed {
			if prefix, err := netip.ParsePrefix(own.String()); err == nil {
				h.known = append(h.known, prefix.Addr())
			}
		}
	}
	inner, _ := embeddedIPv4(addr)
	return slices.Contains(h.known, addr) || slices.Contains(h.known, inner) || within(h.neighbours, addr) || within(h.neighbours, inner)
}
