//go:build !linux

package egress

import (
	"errors"
	"net"
	"net/netip"
)

// Only Linux redirects connections to a gateway.
func originalDestination(*net.TCPConn) (netip.AddrPort, error) {
	return netip.AddrPort{}, errors.ErrUnsupported
}
