// Package layer converts between filesystem changes and uncompressed OCI layers.
package layer

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

const (
	whiteoutPrefix  = ".wh."
	opaqueMarker    = ".wh..wh..opq"
	xattrRecord     = "SCHILY.xattr."
	capabilityXattr = "security.capability"
	accessACL       = "system.posix_acl_access"
	defaultACL      = "system.posix_acl_default"

	copyBufferBytes = 256 << 10

	// Both directions hold to these, so that whatever is packed can be unpacked.
	maxLayerBytes   = 128 << 30
	maxLayerEntries = 5_000_000
)

// The attribute by which an overlay marks a directory that hides the lower ones.
const (
	TrustedOpaque = "trusted.overlay.opaque"
	UserOpaque    = "user.overlay.opaque"
)

// portableXattr reports whether an attribute belongs to the file rather than to the
// host. Overlay's own attributes would let a layer redirect lookups in other layers.
func portableXattr(name string) bool {
	switch name {
	case capabilityXattr, accessACL, defaultACL:
		return true
	}
	return strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "user.overlay.")
}

func rooted(name string) (string, error) {
	if slices.Contains(strings.Split(name, "/"), "..") {
		return "", fmt.Errorf(`the path %q contains "..", which could lead outside the image`, name)
	}
	return path.Clean("/" + name), nil
}

var errReservedName = fmt.Errorf("an image cannot hold a name that starts with %q, which marks a deletion; rename or remove it", whiteoutPrefix)

var errTooLarge = fmt.Errorf("the layer is over the limit of %d GiB or %d files; split it", maxLayerBytes>>30, maxLayerEntries)

type budget struct{ bytes, entries int64 }

func (b *budget) spend(size int64) error {
	b.entries++
	if size > maxLayerBytes-b.bytes || b.entries > maxLayerEntries {
		return errTooLarge
	}
	b.bytes += size
	return nil
}

// ProvidedFileEdited refuses a change to a file such as /etc/hosts.
func ProvidedFileEdited(name string) error {
	return fmt.Errorf("%s was edited, but the runtime puts its own in that place, so later steps and sandboxes would not see the edit; leave it as it is", name)
}
