package docker

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"
	"golang.org/x/sync/errgroup"
)

const (
	// repository is under a name that never resolves, so nothing can be pulled in its place.
	repository = "sandbox.invalid/cache"
	// maxLayers is Docker's limit of 125, less the two that it adds for a container.
	maxLayers           = 123
	parallelInspections = 8
)

// An imageStore puts layers on the daemon. Its images have no settings: the agent applies those
// that matter, and a VOLUME or HEALTHCHECK must have no effect.
type imageStore struct {
	api      *client.Client
	cacheDir string
	// loading has a chan struct{} for each tag, as a mutex that a context can give up on.
	loading sync.Map
	// layers has the []string of layers for each image ID that has been inspected.
	layers sync.Map

	mu     sync.Mutex
	helper *content
}

func newImageStore(api *client.Client, cacheDir string) *imageStore {
	return &imageStore{api: api, cacheDir: cacheDir}
}

func (c content) tag() string {
	return fmt.Sprintf("%s:%x", repository, sha256.Sum256(fmt.Append(nil, c.platform.Architecture, c.diffIDs())))
}

// ensure returns the tag of an image with that content.
func (s *imageStore) ensure(ctx context.Context, m *daemon, c content, compress bool) (string, error) {
	if len(c.layers) > maxLayers {
		return "", fmt.Errorf("the image has %d layers, and Docker runs at most %d; use fewer steps, or a base with fewer layers", len(c.layers), maxLayers)
	}
	tag := c.tag()
	entry, _ := s.loading.LoadOrStore(tag, make(chan struct{}, 1))
	turn := entry.(chan struct{}) // nothing else is stored
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
	present, err := s.api.ImageInspect(ctx, tag)
	if (err == nil && slices.Equal(present.RootFS.Layers, c.diffIDs())) || (err != nil && !errdefs.IsNotFound(err)) {
		return tag, err
	}
	held := 0
	if !m.hasContainerdStore() { // that one wants every layer in the archive
		if held, err = s.held(ctx, c.diffIDs()); err != nil {
			return "", err
		}
	}
	err = s.load(ctx, c, held, compress)
	if held > 0 && errors.Is(err, errRefused) {
		err = s.load(ctx, c, 0, compress) // the image that had them may have been removed meanwhile
	}
	return tag, err
}

// held counts the layers at the bottom that some image of the daemon's has too.
func (s *imageStore) held(ctx context.Context, diffIDs []string) (int, error) {
	listed, err := s.api.ImageList(ctx, client.ImageListOptions{})
	if err != nil {
		return 0, err
	}
	shared := make([]int, len(listed.Items)+1)
	var group errgroup.Group
	group.SetLimit(parallelInspections)
	for i, summary := range listed.Items {
		group.Go(func() error {
			layers := s.layersOf(ctx, summary.ID)
			for shared[i] < min(len(layers), len(diffIDs)) && layers[shared[i]] == diffIDs[shared[i]] {
				shared[i]++
			}
			return nil
		})
	}
	err = group.Wait()
	return slices.Max(shared), err
}

// layersOf gives none for an image that cannot be inspected, which only costs a longer upload.
func (s *imageStore) layersOf(ctx context.Context, id string) []string {
	if known, ok := s.layers.Load(id); ok {
		return known.([]string) // nothing else is stored
	}
	inspected, err := s.api.ImageInspect(ctx, id)
	if err == nil {
		s.layers.Store(id, inspected.RootFS.Layers)
	}
	return inspected.RootFS.Layers
}

// clear leaves the images under stopped containers, whose files may still be wanted.
func (s *imageStore) clear(ctx context.Context) error {
	listed, err := s.api.ImageList(ctx, client.ImageListOptions{Filters: client.Filters{}.Add("label", cacheLabel).Add("reference", repository)})
	for _, summary := range listed.Items {
		_, removeErr := s.api.ImageRemove(ctx, summary.ID, client.ImageRemoveOptions{})
		if !errdefs.IsNotFound(removeErr) && !errdefs.IsConflict(removeErr) {
			err = errors.Join(err, removeErr)
		}
	}
	return err
}
