package bucket

import (
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// A Location is a parsed bucket URL.
type Location struct {
	// URL is as the user wrote it. Image references keep that spelling, so a stack with
	// a relative path can move.
	URL string
	dir string
}

var windowsDrive = regexp.MustCompile(`^/[A-Za-z]:[/\\]`)

// Parse validates a bucket URL.
func Parse(raw string) (Location, error) {
	scheme, rest, found := strings.Cut(raw, "://")
	switch {
	case !found:
		return Location{}, fmt.Errorf("%q is not a bucket URL; for a directory write %q", raw, "file://"+explicitPath(raw))
	case scheme != "file":
		return Location{}, fmt.Errorf("the scheme %q is not a kind of bucket; use file://", scheme)
	}
	dir, err := parseDirectory(rest)
	return Location{URL: raw, dir: dir}, err
}

func explicitPath(path string) string {
	if strings.HasPrefix(path, "/") || strings.HasPrefix(path, ".") {
		return path
	}
	return "./" + path
}

// parseDirectory is lenient because paths reach a URL by interpolation, with no escaping.
func parseDirectory(rest string) (string, error) {
	// Go CDK's parameters tune things that this store always does.
	for _, parameter := range []string{"?create_dir=", "?no_tmp_dir=", "?metadata=", "?dir_file_mode="} {
		rest, _, _ = strings.Cut(rest, parameter)
	}
	if unescaped, err := url.PathUnescape(rest); err == nil {
		rest = unescaped
	}
	if path, ok := strings.CutPrefix(rest, "localhost/"); ok {
		rest = "/" + path
	}
	if windowsDrive.MatchString(rest) && filepath.Separator == '\\' {
		rest = rest[1:]
	}
	switch {
	case rest == "":
		return "", errors.New(`the URL names no directory; write "file:///absolute/path" or "file://./relative/path"`)
	case strings.HasPrefix(rest, "~"):
		return "", fmt.Errorf(`"~" is not expanded; write "file://${pathexpand(%q)}"`, rest)
	}
	return filepath.Abs(filepath.FromSlash(rest))
}

// DirectoryURL returns the URL of a bucket in dir.
func DirectoryURL(dir string) string {
	return "file://" + strings.ReplaceAll(filepath.ToSlash(dir), "%", "%25")
}

// Canonical is equal for all spellings of one location.
func (l Location) Canonical() string { return DirectoryURL(l.dir) }

// Same reports whether two URLs name one bucket.
func Same(a, b string) bool {
	first, firstErr := Parse(a)
	second, secondErr := Parse(b)
	return firstErr == nil && secondErr == nil && first.Canonical() == second.Canonical()
}

// Image returns the reference to an image in this bucket.
func (l Location) Image(digest v1.Hash) string { return l.URL + "@" + digest.String() }

// Holds reports whether image is a reference into this bucket, and to which digest.
func (l Location) Holds(image string) (v1.Hash, bool) {
	at := strings.LastIndex(image, "@")
	if at < 0 || !Same(l.URL, image[:at]) {
		return v1.Hash{}, false
	}
	digest, err := v1.NewHash(image[at+1:])
	return digest, err == nil
}
