package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/events"
	"github.com/moby/moby/client"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent/wire"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver/resident"
)

// A container that ends between the listing and a call makes the call fail, and the next listing says why.
const (
	infoAttempts = 4
	infoPause    = 100 * time.Millisecond
)

func (s *sandbox) Info(ctx context.Context) (driver.Info, error) {
	for attempt := 1; ; attempt++ {
		info, err := s.info(ctx)
		if !errors.Is(err, wire.ErrBroken) || attempt == infoAttempts {
			return info, err
		}
		time.Sleep(infoPause)
	}
}

func (s *sandbox) info(ctx context.Context) (info driver.Info, err error) {
	found, err := s.survey(ctx)
	if err != nil {
		return info, err
	}
	for role, c := range found.containers {
		if c.State == container.StatePaused {
			return info, fmt.Errorf("sandbox %s is paused; run `docker unpause %s`", s.id, s.nameOf(role))
		}
	}
	r, err := s.load(ctx, found)
	if err != nil {
		return info, err
	}
	info = driver.Info{ID: s.id, CreatedAt: r.CreatedAt, ExpiresAt: r.expiresAt(), Metadata: r.Metadata}
	for _, role := range s.roles() {
		if !found.runs(role) {
			info.Ended = s.ending(ctx, r, found, role)
			return info, nil
		}
	}
	for _, role := range s.Workloads {
		condition, err := s.agent(role).Condition(ctx)
		if err != nil {
			return info, err
		}
		info.Ended = cmp.Or(info.Ended, s.halted(condition.Halt, role))
	}
	info.Denials, _, err = s.denials(ctx, 0)
	return info, err
}

// halted is nil for an agent that has not.
func (s *sandbox) halted(halt agent.Halt, role string) *driver.Ending {
	if halt == agent.OutOfSpace {
		return driver.EndedByStorage(s.metadata.Template, role)
	}
	return resident.Ending(halt, s.metadata.Template)
}

// ending explains a container that no longer runs.
func (s *sandbox) ending(ctx context.Context, r record, found *remains, role string) *driver.Ending {
	switch {
	case r.hasExpired():
		return driver.EndedByLifetime(r.Metadata.Template)
	case role == gatewayRole || role == proxyRole:
		return &driver.Ending{Status: driver.Failed, Reason: fmt.Sprintf("lost its network when the container %s was killed", s.nameOf(role))}
	case s.ranOutOfMemory(ctx, role, 0), r.Metadata.Template.Memory > 0 && s.ranOutOfMemory(ctx, role, time.Second):
		return driver.EndedByMemory(r.Metadata.Template, role)
	case found.runs(gatewayRole):
		return &driver.Ending{Status: driver.Failed, Reason: "was killed"}
	}
	return &driver.Ending{Status: driver.Failed, Reason: "was killed, or lost to a restart of Docker"}
}

// ranOutOfMemory goes by the daemon's recent events, since the container may have been removed.
// The event can be late, so it may be looked for after a pause.
func (s *sandbox) ranOutOfMemory(ctx context.Context, role string, pause time.Duration) bool {
	time.Sleep(pause)
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	now, err := s.driver.daemonTime(ctx)
	if err != nil {
		return false
	}
	past := s.driver.api.Events(ctx, client.EventsListOptions{
		Since: "1", Until: strconv.FormatInt(now.Unix(), 10) + now.Format(".000000000"),
		Filters: labelled(s.name).Add("label", roleLabel+"="+role).Add("event", string(events.ActionOOM)),
	})
	select {
	case <-past.Messages:
		return true
	case <-past.Err:
		return false
	}
}

// daemonTime is for comparing with the daemon's own times. Its clock may differ from this machine's.
func (d *dockerDriver) daemonTime(ctx context.Context) (time.Time, error) {
	answer, err := d.api.Info(ctx, client.InfoOptions{})
	if err != nil {
		return time.Time{}, err
	}
	return time.Parse(time.RFC3339Nano, answer.Info.SystemTime)
}
