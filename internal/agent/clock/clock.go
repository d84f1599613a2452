// Package clock has the ways to wait that the provider and its helper program share.
package clock

import (
	"context"
	"time"
)

// Sleep reports whether length passed before ctx ended.
func Sleep(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}

// SleepUntil sleeps in short spells, since timers stand still while a laptop is suspended.
func SleepUntil(moment time.Time) {
	for left := time.Until(moment); left > 0; left = time.Until(moment) {
		time.Sleep(min(left, 5*time.Second))
	}
}
