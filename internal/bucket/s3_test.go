package bucket_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/bucket"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv/servers"
)

func TestS3(t *testing.T) {
	server := servers.S3(t)
	s := &target{server: server, proxy: server.Proxy(t)}
	s.proxy.Env().Set(t)
	ctx := t.Context()

	t.Run("opening makes no request", func(t *testing.T) {
		requests := count(s, about(""))
		s.newProxiedBucket(t)
		equal(t, "requests", requests.Load(), 0)
	})
	t.Run("prefixes are separate buckets", func(t *testing.T) {
		url := s.newProxiedBucket(t).URL
		a, ab := open(t, url+"&prefix=a"), open(t, url+"&prefix=ab/")
		mustBake(t, a, "x", "1")
		mustBake(t, ab, "y", "1")
		check(t, a.Destroy(ctx, true))
		restoreAll(t, ab, "y")
		for _, path := range must(open(t, url).Objects(ctx))(t) {
			equal(t, path+" is the other's", strings.HasPrefix(path, "ab/"), true)
		}
	})
	t.Run("destroy removes only a bucket that it created", func(t *testing.T) {
		made, found := s.newProxiedBucket(t), s.newProxiedBucket(t)
		elsewhere := open(t, found.URL+"&prefix=elsewhere")
		check(t, elsewhere.Prepare(ctx))
		check(t, elsewhere.Destroy(ctx, false))
		for b, want := range map[*bucket.Bucket]int64{made: 1, found: 0} {
			mustBake(t, b, "a", "1")
			deletions := count(s, func(r *http.Request) bool {
				return r.Method == http.MethodDelete && !strings.Contains(strings.Trim(r.URL.Path, "/"), "/")
			})
			check(t, b.Destroy(ctx, true))
			equal(t, "buckets deleted", deletions.Load(), want)
		}
	})
	t.Run("a store without conditional writes", func(t *testing.T) {
		b := s.newProxiedBucket(t)
		s.proxy.Inject(servers.Status(http.StatusNotImplemented).When(func(r *http.Request) bool {
			return r.Header.Get("If-None-Match")+r.Header.Get("If-Match") != ""
		}))
		mustBake(t, b, "a", "1")
		details := must(bake(ctx, b, "a", "2"))(t)
		equal(t, "versions", len(restoreAll(t, b, "a")), 2)
		wantIs(t, b.Publish(ctx, named("a"), details, bucket.Create), bucket.ErrExists)
	})
	t.Run("a stopped store is reported within seconds", func(t *testing.T) {
		defer bucket.Hurry(bucket.FirstPause, bucket.RequestTimeout)()
		server.Stop()
		started := time.Now()
		wantFailure(t, errOf(open(t, server.NewBucket(t)).Snapshot(ctx, "a")), "could not be reached")
		equal(t, "took under 10 seconds", time.Since(started) < 10*time.Second, true)
	})
}
