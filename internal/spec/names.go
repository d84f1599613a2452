package spec

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

// Names are lower case, so that they stay distinct on macOS and Windows disks, and
// fit in a registry tag.
var (
	namePattern      = regexp.MustCompile(`^[a-z0-9]([a-z0-9._-]{0,61}[a-z0-9])?$`)
	containerPattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
	notInName        = regexp.MustCompile(`[^a-z0-9._-]+`)
	userPattern      = regexp.MustCompile(`^[^\s:\x00]{1,64}(:[^\s:\x00]{1,64})?$`)
)

// CheckName validates the name of something kept in a bucket.
func CheckName(name string) error {
	if namePattern.MatchString(name) {
		return nil
	}
	fix := ""
	if tidy := strings.Trim(notInName.ReplaceAllString(strings.ToLower(name), "-"), "._-"); namePattern.MatchString(tidy) {
		fix = fmt.Sprintf(", such as %q", tidy)
	}
	return fmt.Errorf(`%q is not a valid name; use 1 to 63 lower-case letters, digits, ".", "_" and "-", with a letter or digit at each end%s`, name, fix)
}

// CheckPath validates a path inside a sandbox.
func CheckPath(p string) error {
	switch {
	case !path.IsAbs(p):
		return fmt.Errorf("%q is not absolute; start it with a slash, as in %q", p, path.Join("/workspace", p))
	case slices.Contains(strings.Split(p, "/"), ".."):
		return fmt.Errorf(`%q contains ".."; write %q`, p, path.Clean(p))
	case len(p) > 4095:
		return errors.New("the path is over Linux's limit of 4095 bytes; shorten it")
	}
	return checkNoNUL(p)
}

// CheckWritablePath is CheckPath for a path that files are put at.
func CheckWritablePath(p string) error {
	if err := CheckPath(p); err != nil {
		return err
	}
	for _, virtual := range []string{"/proc", "/sys", "/dev"} {
		if Within(p, virtual) {
			return fmt.Errorf("%q is under %s, which belongs to the kernel; choose another directory", p, virtual)
		}
	}
	return nil
}

// Within reports whether the absolute path p is dir or lies below it.
func Within(p, dir string) bool {
	return strings.HasPrefix(path.Clean(p)+"/", strings.TrimSuffix(path.Clean(dir), "/")+"/")
}

func checkUser(user string) error {
	if !userPattern.MatchString(user) {
		return fmt.Errorf(`%q is not a user; write a name or number, with an optional group, such as "nobody" or "1000:1000"`, user)
	}
	return nil
}

// Labels are free-form tags that listings filter by.
type Labels map[string]string

const maxLabels, maxLabelBytes = 64, 1024

// Validate bounds the labels, which every listing reads.
func (l Labels) Validate() error {
	var problems Problems
	if len(l) > maxLabels {
		problems.Addf("", "there are %d labels; use at most %d", len(l), maxLabels)
	}
	for _, key := range slices.Sorted(maps.Keys(l)) {
		if key == "" || len(key)+len(l[key]) > maxLabelBytes {
			problems.Addf(key, "a label needs a key, and at most %d bytes for key and value together", maxLabelBytes)
		}
	}
	return problems.Err()
}

// Match reports whether l has every label of filter.
func (l Labels) Match(filter Labels) bool {
	for key, want := range filter {
		if got, ok := l[key]; !ok || got != want {
			return false
		}
	}
	return true
}

// CheckDescription bounds a description, which every listing reads.
func CheckDescription(description string) error {
	const most = 16 << 10
	if len(description) > most {
		return fmt.Errorf("is %d bytes; shorten it to %d", len(description), most)
	}
	return nil
}

// CheckFilePath is CheckWritablePath for the path of one file.
func CheckFilePath(p string) error {
	if strings.HasSuffix(p, "/") {
		return fmt.Errorf("%q names a directory; add the file's name", p)
	}
	return CheckWritablePath(p)
}
