//go:build !linux

package osthread

import "os/exec"

// dieWithParent does nothing, as only Linux can tie a process to its parent.
func dieWithParent(*exec.Cmd) {}
