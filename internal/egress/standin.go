package egress

import (
	"net/netip"
	"sync"
)

// Stand-ins come from 198.19.0.0/17, which is reserved for benchmarks. There are more addresses
// than names kept, so that a forgotten address stays unused for a while.
const (
	standInAddresses = 1 << 15
	maxStandIns      = 1 << 13
)

// standIns gives names addresses of their own. A connection to one tells the gateway which
// name is meant, whatever the protocol, and leaves the real address for the gateway to choose.
type standIns struct {
	mu     sync.Mutex
	addrs  map[string]netip.Addr
	names  map[netip.Addr]string
	issued uint
}

func (s *standIns) address(name string) netip.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	if addr, found := s.addrs[name]; found {
		return addr
	}
	if s.addrs == nil {
		s.addrs, s.names = map[string]netip.Addr{}, map[netip.Addr]string{}
	}
	s.issued++
	if s.issued > maxStandIns {
		oldest := standIn(s.issued - maxStandIns)
		delete(s.addrs, s.names[oldest])
		delete(s.names, oldest)
	}
	addr := standIn(s.issued)
	s.addrs[name], s.names[addr] = addr, name
	return addr
}

func (s *standIns) name(addr netip.Addr) (name string, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	name, found = s.names[addr]
	return name, found
}

func standIn(serial uint) netip.Addr {
	serial %= standInAddresses
	return netip.AddrFrom4([4]byte{198, 19, byte(serial >> 8), byte(serial)})
}
