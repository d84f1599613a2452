package bucket

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"sync/atomic"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// A registry is a store in one repository. Blobs are its blobs, which it frees by itself once
// no manifest lists them.
type registry struct {
	staging
	client *registryClient
	// needed lists the blobs that a record must keep alive.
	needed func(ctx context.Context, key recordKey, data []byte) ([]Blob, error)
	// cannotDelete is set once the registry has declined to delete a manifest.
	cannotDelete atomic.Bool
}

// emptyDocument is the configuration of every record's manifest.
var emptyDocument = []byte("{}")

func sectionOf(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

func (r *registry) create(ctx context.Context) (bool, error) {
	if err := r.makeStagingDir(); err != nil {
		return false, err
	}
	digest := BlobOf(emptyDocument).Digest
	_, err := r.blobSize(ctx, digest)
	if errors.Is(err, ErrNotFound) {
		err = r.upload(ctx, digest, sectionOf(emptyDocument))
	}
	return false, err
}

func (r *registry) openBlob(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	content, err := startDownload(ctx, func(ctx context.Context, offset int64) (io.ReadCloser, int64, error) {
		return r.openRange(ctx, digest, offset)
	})
	if !errors.Is(err, ErrNotFound) {
		return content, err
	}
	// An image that another tool pushed to the repository has its manifest only as a manifest.
	manifest, err := r.getManifest(ctx, digest.String())
	if err != nil {
		return nil, err
	}
	return io.NopCloser(bytes.NewReader(manifest)), nil
}

func (r *registry) openRange(ctx context.Context, digest v1.Hash, offset int64) (io.ReadCloser, int64, error) {
	request := registryRequest{method: http.MethodGet, target: "blobs/" + digest.String()}
	if offset > 0 {
		request.header = http.Header{"Range": {fmt.Sprintf("bytes=%d-", offset)}}
	}
	response, err := r.client.send(ctx, request)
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

func (r *registry) blobSize(ctx context.Context, digest v1.Hash) (int64, error) {
	reply, err := r.client.do(ctx, registryRequest{method: http.MethodHead, target: "blobs/" + digest.String()})
	return reply.length, err
}

func (r *registry) putBlob(ctx context.Context, blob Blob, staged *os.File) error {
	return r.upload(ctx, blob.Digest, io.NewSectionReader(staged, 0, blob.Size))
}

// upload takes the three requests that Docker does, which therefore every registry accepts.
func (r *registry) upload(ctx context.Context, digest v1.Hash, content *io.SectionReader) error {
	header := http.Header{"Content-Type": {"application/octet-stream"}}
	return retry(ctx, uploadTimeout(content.Size()), func(ctx context.Context) error {
		reply, err := r.client.exchange(ctx, registryRequest{method: http.MethodPost, target: "blobs/uploads/"})
		if err != nil {
			return err
		}
		reply, err = r.client.exchange(ctx, registryRequest{http.MethodPatch, reply.header.Get("Location"), header, content})
		if err != nil {
			return err
		}
		target, err := url.Parse(reply.header.Get("Location"))
		if err != nil {
			return registryFailure(err)
		}
		query := target.Query()
		query.Set("digest", digest.String())
		target.RawQuery = query.Encode()
		_, err = r.client.exchange(ctx, registryRequest{method: http.MethodPut, target: target.String(), header: header})
		return err
	})
}

// tag does nothing: a tag that is just the snapshot's name could be someone else's.
func (*registry) tag(context.Context, string, *v1.Descriptor) error { return nil }

func (r *registry) erase(ctx context.Context, _ bool) error { return r.deleteRecord(ctx, formatKey) }
