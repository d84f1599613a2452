package driver

import (
	"cmp"
	"slices"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

// A Demand is a sandbox that someone wants, as far as the choice of driver matters.
type Demand struct {
	Template spec.Template
	Purpose  Purpose
	// User is the one that a command to run in it names, if any.
	User string
	// Secrets says that such a command is given secrets.
	Secrets bool
}

// A Feature is something that not every driver or host can do, named as its argument is.
type Feature string

// The features.
const (
	CPULimit        Feature = "cpu"
	MemoryLimit     Feature = "memory"
	ProcessLimit    Feature = "max_processes"
	StorageLimit    Feature = "ephemeral_storage"
	Sidecars        Feature = "sidecars"
	NetworkPolicy   Feature = "network_policy"
	Domains         Feature = "allowed_domains"
	LastingDomains  Feature = "allowed_domains in an instance"
	Ports           Feature = "allowed_ports"
	ReadOnlyRoot    Feature = "read_only_root"
	User            Feature = "user"
	SecondUser      Feature = "a second user in a non-root sandbox"
	CapturedSecrets Feature = "secrets in a step"
)

// Features lists them all.
var Features = []Feature{
	CPULimit, MemoryLimit, ProcessLimit, StorageLimit, Sidecars, NetworkPolicy, Domains, LastingDomains, Ports,
	ReadOnlyRoot, User, SecondUser, CapturedSecrets,
}

// Needs reports whether the demand counts on a feature.
func (d Demand) Needs(feature Feature) bool {
	t := d.Template
	policy := *cmp.Or(t.NetworkPolicy, &spec.Policy{})
	limits := []spec.Limits{t.Limits}
	for _, sidecar := range t.Sidecars {
		limits = append(limits, sidecar.Limits)
	}
	anyLimit := func(isSet func(spec.Limits) bool) bool { return slices.ContainsFunc(limits, isSet) }
	return map[Feature]bool{
		CPULimit:        anyLimit(func(l spec.Limits) bool { return l.CPU > 0 }),
		MemoryLimit:     anyLimit(func(l spec.Limits) bool { return l.Memory > 0 }),
		ProcessLimit:    anyLimit(func(l spec.Limits) bool { return l.MaxProcesses > 0 }),
		StorageLimit:    anyLimit(func(l spec.Limits) bool { return l.EphemeralStorage > 0 }),
		Sidecars:        len(t.Sidecars) > 0,
		NetworkPolicy:   t.NetworkPolicy != nil,
		Domains:         len(policy.AllowedDomains) > 0,
		LastingDomains:  len(policy.AllowedDomains) > 0 && d.Purpose == ForInstance,
		Ports:           len(policy.AllowedPorts) > 0,
		ReadOnlyRoot:    t.ReadOnlyRoot,
		User:            !IsRoot(t.User) || !IsRoot(d.User),
		SecondUser:      !IsRoot(t.User) && d.User != "" && d.User != t.User && d.Purpose != ForBake,
		CapturedSecrets: d.Secrets && d.Purpose == ForBake,
	}[feature]
}

// IsRoot reports whether a user argument plainly means root, as an empty one does by default.
func IsRoot(user string) bool {
	return slices.Contains([]string{"", "root", "0", "root:root", "0:0"}, user)
}
