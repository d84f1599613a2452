// Package testnet gives a test an internet of its own: a network namespace that has named
// servers and no interface but loopback, so that nothing sent in it can leave.
package testnet
