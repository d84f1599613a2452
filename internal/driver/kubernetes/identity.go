package kubernetes

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
)

// An identity is whom a container runs as. A pod must have it in numbers, which only the image
// knows, and fetching that could take gigabytes. So the driver guesses, asks the agent, and
// starts the pod again if the guess was wrong.
type identity = agent.Identity

var nobody = identity{UID: 65534, GID: 65534}

type userInImage struct{ image, user string }

// runsAsRoot is true of steps, whoever their user is: their files belong where only root can put them.
func runsAsRoot(b blueprint, container int) bool {
	return b.Metadata.Purpose == driver.ForBake || driver.IsRoot(b.Containers[container].Boot.User)
}

func (d *kubeDriver) guessIdentities(b *blueprint) {
	d.mu.Lock()
	defer d.mu.Unlock()
	b.identities = make([]identity, len(b.Containers))
	for i, container := range b.Containers {
		if known, found := d.identities[userInImage{b.images[i], container.Boot.User}]; found && !runsAsRoot(*b, i) {
			b.identities[i] = known
		} else if !runsAsRoot(*b, i) {
			b.identities[i] = guess(container.Boot.User)
		}
	}
}

func guess(user string) identity {
	number := func(name string, otherwise int64) int64 {
		if id, err := strconv.ParseInt(name, 10, 32); err == nil {
			return id
		} else if name == "nobody" || name == "nogroup" {
			return nobody.UID
		}
		return otherwise
	}
	name, group, _ := strings.Cut(user, ":")
	uid := number(name, 1000) // the first that useradd gives
	return identity{UID: uid, GID: number(group, uid)}
}

// confirmIdentities reports whether the guesses were right, and remembers the truth.
func (d *kubeDriver) confirmIdentities(ctx context.Context, s *sandbox, b blueprint) (right bool, err error) {
	right = true
	for i, container := range b.Containers {
		if runsAsRoot(b, i) {
			continue
		}
		actual, err := s.agent(container.Name).WhoIs(ctx, container.Boot.User)
		if err != nil {
			return false, fmt.Errorf("starting container %q: %w", container.Name, err)
		}
		d.mu.Lock()
		d.identities[userInImage{b.images[i], container.Boot.User}] = actual
		d.mu.Unlock()
		right = right && actual == b.identities[i]
	}
	return right, nil
}
