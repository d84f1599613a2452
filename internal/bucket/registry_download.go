package bucket

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// A BlobOpener opens the content with a digest. The content is not verified.
type BlobOpener func(ctx context.Context, digest v1.Hash) (io.ReadCloser, error)

// RegistryBlobs downloads from any repository as a bucket does, retrying and resuming. A registry
// bucket's images have plain references, so those who load them cannot know that it is a bucket.
func RegistryBlobs(repository name.Repository, keychain authn.Keychain) BlobOpener {
	return newRegistryClient(repository, keychain).openBlob
}

func (c *registryClient) openBlob(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	return startDownload(ctx, func(ctx context.Context, offset int64) (io.ReadCloser, int64, error) {
		return c.openRange(ctx, digest, offset)
	})
}

func (c *registryClient) openRange(ctx context.Context, digest v1.Hash, offset int64) (io.ReadCloser, int64, error) {
	request := registryRequest{method: http.MethodGet, target: "blobs/" + digest.String()}
	if offset > 0 {
		request.header = http.Header{"Range": {fmt.Sprintf("bytes=%d-", offset)}}
	}
	response, err := c.send(ctx, request)
	if err != nil {
		return nil, 0, err
	}
	size := response.ContentLength
	if response.StatusCode != http.StatusPartialContent { // a registry need not know of ranges
		if _, err := io.CopyN(io.Discard, response.Body, offset); err != nil {
			_ = response.Body.Close()
			return nil, 0, registryFailure(err)
		}
	} else if size >= 0 {
		size += offset
	}
	return response.Body, size, nil
}
