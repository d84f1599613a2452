package resident

import (
	"context"
	"sync"
	"time"
)

// A Renewer keeps a sandbox's lease going. The zero value is stopped.
type Renewer struct {
	mu   sync.Mutex
	stop func()
}

// Start calls renew every Renewal, until Stop.
func (r *Renewer) Start(renew func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stop = func() {
		cancel()
		<-stopped
	}
	go func() {
		defer close(stopped)
		ticker := time.NewTicker(Renewal)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				attempt, cancel := context.WithTimeout(ctx, Renewal)
				renew(attempt)
				cancel()
			}
		}
	}()
}

// Stop returns once no renewal is under way.
func (r *Renewer) Stop() {
	r.mu.Lock()
	stop := r.stop
	r.mu.Unlock()
	if stop != nil {
		stop()
	}
}
