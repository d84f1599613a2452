package bucket

import (
	"regexp"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// MarkerFile is at the top of every bucket but a registry.
const MarkerFile = "sandbox-bucket.json"

// Directories and clouds share one layout, so copying the files moves a bucket between them.
const (
	blobsDir   = "blobs/sha256/"
	recordsDir = "records/"
)

var (
	blobName   = regexp.MustCompile(`^[0-9a-f]{64}$`)
	recordPath = regexp.MustCompile(`^` + recordsDir + `([^/.][^/]*)/([^/]+)\.json$`)
)

func blobPath(digest v1.Hash) string { return "blobs/" + digest.Algorithm + "/" + digest.Hex }

func hexDigest(hex string) (v1.Hash, bool) {
	return v1.Hash{Algorithm: "sha256", Hex: hex}, blobName.MatchString(hex)
}

func (k Kind) dir() string { return strings.TrimSuffix(recordsDir+string(k), "/") + "/" }

func (k recordKey) path() string {
	if k == formatKey {
		return MarkerFile
	}
	return k.kind.dir() + k.name + ".json"
}

func recordAt(path string) (recordKey, bool) {
	match := recordPath.FindStringSubmatch(path)
	if match == nil {
		return recordKey{}, false
	}
	return recordKey{Kind(match[1]), match[2]}, true
}
