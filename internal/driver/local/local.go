// Package local runs sandboxes on this machine, with an OCI runtime and no daemon.
//
// Each sandbox is a directory under the data directory and a supervisor process. The
// supervisor has a mount namespace of its own, and a user namespace unless the user is
// root, so the host never sees a mount.
package local

// Name is the value of the provider's driver argument, and the start of every ID.
const Name = "local"

// Options configures the driver.
type Options struct {
	// DataDir is absolute. Only its cache directory is disposable.
	DataDir string
	// Runtime is the name or path of an OCI runtime. Empty means the first that works.
	Runtime string
	// AllowUnenforcedLimits runs sandboxes even where their limits cannot be enforced.
	AllowUnenforcedLimits bool
}
