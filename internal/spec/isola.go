package spec

import (
	"fmt"
	"regexp"
)

var isolaSnapshotPattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$`)

// checkIsolaSnapshotName allows the empty name, which clears an inherited one.
func checkIsolaSnapshotName(name string) error {
	const most = 59
	if name != "" && (len(name) > most || !isolaSnapshotPattern.MatchString(name)) {
		return fmt.Errorf(`%.80q is not the name of an Isola snapshot; use up to %d lower-case letters and digits, with "-" and "." between them`, name, most)
	}
	return nil
}
