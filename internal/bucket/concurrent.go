package bucket

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"
)

const (
	parallelRequests  = 16
	parallelTransfers = 4
)

// forEach makes small requests in parallel, and stops at the first error.
func forEach[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	return forEachAtMost(ctx, parallelRequests, items, do)
}

func forEachAtMost[T any](ctx context.Context, limit int, items []T, do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for _, item := range items {
		group.Go(func() error {
			if err := stillClaimed(ctx); err != nil {
				return err
			}
			return do(ctx, item)
		})
	}
	return group.Wait()
}

// gather is forEach with results, in no order. It leaves out what is not found.
func gather[T, R any](ctx context.Context, items []T, get func(context.Context, T) (R, error)) ([]R, error) {
	var (
		mu      sync.Mutex
		results []R
	)
	err := forEach(ctx, items, func(ctx context.Context, item T) error {
		result, err := get(ctx, item)
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			results = append(results, result)
		}
		return ignoreNotFound(err)
	})
	return results, err
}

func ignoreNotFound(err error) error {
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// A memo is a map that is safe for concurrent use.
type memo[K comparable, V any] struct{ values sync.Map }

func (m *memo[K, V]) get(key K) (V, bool) {
	stored, _ := m.values.Load(key)
	value, ok := stored.(V)
	return value, ok
}

func (m *memo[K, V]) set(key K, value V) { m.values.Store(key, value) }

// A lazy holds a connection that is made at first use. A failure is not remembered.
type lazy[T any] struct{ made memo[struct{}, T] }

// get lets first users connect side by side, so that none waits out another's timeout.
func (l *lazy[T]) get(connect func() (T, error)) (T, error) {
	if value, ok := l.made.get(struct{}{}); ok {
		return value, nil
	}
	value, err := connect()
	if err == nil {
		l.made.set(struct{}{}, value)
	}
	return value, err
}
