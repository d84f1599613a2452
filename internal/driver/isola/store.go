package isola

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/image"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/layer"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/scratch"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
)

const (
	// DefaultNamespace is that of Isola's chart.
	DefaultNamespace = "isola-sandboxes"

	keptPrefix      = "sandbox-"
	temporaryPrefix = "sandbox-tmp-"
	// abandonedAfter is far beyond the time for which anyone needs a temporary snapshot.
	abandonedAfter = 24 * time.Hour
)

// StoreSettings say where an installation keeps its snapshots. The API reveals none of it.
type StoreSettings struct {
	// Bucket is empty when the provider has no access to it.
	Bucket    string
	Namespace string
	// CarrierImage stands under an image that is not built on one in a registry.
	CarrierImage string
}

// A Store is Isola's own bucket, which the provider reads and writes beside the gateway. It works with any driver.
type Store struct {
	settings StoreSettings
	objects  bucket.Objects
	images   *image.Loader
	// bases holds a *layer.Tree for each list of layers that Isola has pulled.
	bases sync.Map
}

var namespacePattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

// NewStore validates the settings. It does no I/O.
func NewStore(settings StoreSettings, images *image.Loader) (*Store, error) {
	var problems spec.Problems
	settings.Namespace = cmp.Or(settings.Namespace, DefaultNamespace)
	if !namespacePattern.MatchString(settings.Namespace) {
		problems.Addf("namespace", "%.80q is not a Kubernetes namespace; write the chart's sandboxNamespace.name, such as %q", settings.Namespace, DefaultNamespace)
	}
	s := &Store{settings: settings, images: images}
	if settings.Bucket != "" {
		location, err := bucket.Parse(settings.Bucket)
		if _, _, parameters := location.Cloud(); parameters.Has("prefix") {
			err = errors.New("has a prefix, and Isola reads only from the top of a bucket; remove it")
		} else if err == nil {
			s.objects, err = location.Files()
		}
		problems.Check("bucket", err)
	}
	if settings.CarrierImage != "" {
		carrier, err := image.ParseReference(settings.CarrierImage)
		if err == nil && !carrier.InRegistry() {
			err = errors.New(`must be in a registry that the cluster pulls from; write a reference such as "busybox:stable"`)
		}
		problems.Check("carrier_image", err)
	}
	return s, problems.Err()
}

// IsSet reports whether there is a bucket.
func (s *Store) IsSet() bool { return s.objects != nil }

func (s *Store) String() string {
	if !s.IsSet() {
		return "none"
	}
	return fmt.Sprintf("%s, under %s", s.settings.Bucket, s.folder())
}

func (s *Store) need(forWhat string) error {
	if s.IsSet() {
		return nil
	}
	return fmt.Errorf("the isola driver needs Isola's own bucket for %s; set isola.bucket in the provider, or SANDBOX_ISOLA_BUCKET", forWhat)
}

func (s *Store) folder() string { return "rootfssnapshots/" + s.settings.Namespace }

func (s *Store) key(name string) string { return s.folder() + "/" + name + ".tar" }

func (s *Store) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("isola.bucket %s: %w", s.settings.Bucket, err)
}

// Has asks the bucket, since Isola forgets a snapshot minutes after taking it.
func (s *Store) Has(ctx context.Context, name string) (bool, error) {
	found, err := s.objects.Has(ctx, s.key(name))
	return found, s.wrap(err)
}

// Remove takes a snapshot that is missing, or in a bucket that is not set, for removed.
func (s *Store) Remove(ctx context.Context, name string) error {
	if !s.IsSet() {
		return nil
	}
	return s.wrap(s.objects.Remove(ctx, s.key(name)))
}

func (s *Store) archive(ctx context.Context, name string) layer.Archive {
	return func(use func(io.Reader) error) error { return s.objects.Read(ctx, s.key(name), use) }
}

func temporaryName() string { return temporaryPrefix + scratch.RandomID() }

// discard removes a snapshot if it is a temporary one, even when ctx has been cancelled.
func (s *Store) discard(ctx context.Context, name string) {
	if strings.HasPrefix(name, temporaryPrefix) {
		_ = s.Remove(context.WithoutCancel(ctx), name) // else a sweep does
	}
}

func (s *Store) sweep(ctx context.Context) error {
	if !s.IsSet() {
		return nil
	}
	written, err := s.objects.Written(ctx, s.folder())
	for file, at := range written {
		if strings.HasPrefix(file, temporaryPrefix) && time.Since(at) > abandonedAfter {
			err = errors.Join(err, s.objects.Remove(ctx, s.folder()+"/"+file))
		}
	}
	return s.wrap(err)
}
