package main

import (
	"runtime/debug"
	"strings"
)

// linkedVersion is set by `make` and by a release.
var linkedVersion string

// version falls back on what `go install` records: the module's version, or one made from the commit.
func version() string {
	if linkedVersion != "" {
		return linkedVersion
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		if recorded, ok := strings.CutPrefix(info.Main.Version, "v"); ok {
			return recorded
		}
	}
	return "dev"
}
