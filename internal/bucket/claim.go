package bucket

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// ErrLeaseLost is the cause of a lease's context that ended because the lease did.
var ErrLeaseLost = errors.New("the lease that keeps collection away was lost")

// A claim's name starts with the time it was made, and it lasts at most maxClaimAge. So old
// ones need not be read, which matters in a registry that cannot delete them.
const maxClaimAge = 24 * time.Hour

var claimName = regexp.MustCompile(`^(\d{1,12})-[0-9a-f]{16}$`)

func newClaimKey(kind Kind, randomID string) recordKey {
	return recordKey{kind, fmt.Sprintf("%d-%s", time.Now().Unix(), randomID)}
}

type claimRecord struct {
	ExpiresAt time.Time `json:"expires_at"`
}

func (r claimRecord) check() error {
	if r.ExpiresAt.IsZero() {
		return errors.New("it has no expiry")
	}
	return nil
}

// A claim is a lease or a collector's marker: a record of this process's own, which it renews.
type claim struct {
	bucket   *Bucket
	key      recordKey
	duration time.Duration
	ctx      context.Context
	cancel   context.CancelCauseFunc
	// trustedUntil is by the wall clock, which unlike timers runs on while a machine sleeps.
	trustedUntil atomic.Int64
}

type claimKey struct{}

func claimOf(ctx context.Context) *claim {
	c, _ := ctx.Value(claimKey{}).(*claim)
	return c
}

// stillClaimed is asked before each change, as a process may have been paused past its claim's end.
func stillClaimed(ctx context.Context) error {
	if c := claimOf(ctx); c != nil && ctx.Err() == nil && c.remaining() <= 0 {
		c.lose(errors.New("it was not renewed in time"))
	}
	return context.Cause(ctx)
}

// claim returns a context that ends with the claim, and a function that ends both.
func (b *Bucket) claim(ctx context.Context, kind Kind, duration time.Duration) (context.Context, func(), error) {
	key, releaseKey, err := b.newHeldKey(kind)
	if err != nil {
		return nil, nil, err
	}
	c := &claim{bucket: b, key: key, duration: duration}
	if err := c.write(ctx); err != nil {
		releaseKey()
		return nil, nil, err
	}
	c.ctx, c.cancel = context.WithCancelCause(context.WithValue(ctx, claimKey{}, c))
	var renewing sync.WaitGroup
	renewing.Go(c.keep)
	return c.ctx, sync.OnceFunc(func() {
		c.cancel(nil)
		renewing.Wait()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
		defer cancel()
		_ = b.store.deleteRecord(ctx, c.key) // or else it expires
		releaseKey()
	}), nil
}

// write trusts a claim for two thirds of what it promises. The rest allows for clocks that differ.
func (c *claim) write(ctx context.Context) error {
	now := time.Now()
	err := putRecord(ctx, c.bucket, c.key, claimRecord{ExpiresAt: now.Add(c.duration).UTC()}, anyRevision)
	if err == nil {
		c.trustedUntil.Store(now.Add(c.duration * 2 / 3).UnixNano())
	}
	return err
}

func (c *claim) remaining() time.Duration { return time.Until(time.Unix(0, c.trustedUntil.Load())) }

func (c *claim) lose(why error) {
	c.cancel(c.bucket.wrap(fmt.Errorf("%w (%s); check the connection to the store, and apply again", ErrLeaseLost, why.Error())))
}

func (c *claim) keep() {
	started := time.Now()
	for sleep(c.ctx, min(c.duration/6, c.remaining())) == nil {
		switch err := c.renew(); {
		case errors.Is(err, ErrNotFound):
			c.lose(errors.New("its record was removed"))
		case err != nil && c.remaining() <= 0:
			c.lose(err)
		case time.Since(started) > maxClaimAge:
			c.lose(fmt.Errorf("it was held for over %s", maxClaimAge))
		}
	}
}

// renew is not cut short by a release, or its write could land after the record's deletion.
func (c *claim) renew() error {
	ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(c.ctx), c.remaining(), errors.New("it was not renewed in time"))
	defer cancel()
	if _, _, err := c.bucket.store.readRecord(ctx, c.key); err != nil {
		return err
	}
	return c.write(ctx)
}

func (b *Bucket) listClaims(ctx context.Context, kinds ...Kind) (records []listedRecord, err error) {
	for _, kind := range kinds {
		listed, err := b.list(ctx, kind)
		if err != nil {
			return nil, err
		}
		records = append(records, listed...)
	}
	return records, nil
}

// otherClaims reads the claims of some kinds, less that of ctx. It reports whether any is live,
// and lists those that have expired.
func (b *Bucket) otherClaims(ctx context.Context, kinds ...Kind) (live bool, expired []recordKey, err error) {
	records, err := b.listClaims(ctx, kinds...)
	if err != nil {
		return false, nil, err
	}
	if own := claimOf(ctx); own != nil && own.key.kind == kindMarker {
		records = slices.DeleteFunc(records, func(r listedRecord) bool { return r.recordKey == own.key })
	}
	now := time.Now()
	claims, err := gather(ctx, records, b.readClaim)
	for _, c := range claims {
		if now.Before(c.record.ExpiresAt) {
			live = true
		} else {
			expired = append(expired, c.key)
		}
	}
	return live, expired, err
}

func (b *Bucket) readClaim(ctx context.Context, listed listedRecord) (found keyed[claimRecord], err error) {
	found.key = listed.recordKey
	made, _ := strconv.ParseInt(claimName.FindStringSubmatch(listed.name)[1], 10, 64) // the pattern allows only what fits
	ancient := time.Since(time.Unix(made, 0)) > maxClaimAge+time.Hour
	if _, ended := b.endedClaims.get(found.key); ended || (ancient && listed.maybeDeleted) {
		return found, ErrNotFound
	}
	if ancient {
		return found, nil
	}
	found.record, _, err = getRecord[claimRecord](ctx, b, found.key)
	if errors.Is(err, errTombstone) {
		b.endedClaims.set(found.key, true)
	}
	return found, err
}
