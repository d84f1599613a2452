package spec

import "fmt"

// Limits caps one container. A zero field means no limit.
type Limits struct {
	CPU              Millicores `json:"cpu,omitempty"`
	Memory           Bytes      `json:"memory,omitempty"`
	EphemeralStorage Bytes      `json:"ephemeral_storage,omitempty"`
	MaxProcesses     int64      `json:"max_processes,omitempty"`
}

// LimitsPatch is limits as users write them. A nil field is inherited.
type LimitsPatch struct {
	CPU              *string
	Memory           *string
	EphemeralStorage *string
	MaxProcesses     *int64
}

// The kernel's own ceiling on process IDs is 4194304.
const maxProcesses = 4_000_000

// Apply lays the patch over base.
func (p LimitsPatch) Apply(base Limits) (Limits, error) {
	var problems Problems
	problems.Check("cpu", parseInto(&base.CPU, p.CPU, ParseCPU))
	problems.Check("memory", parseInto(&base.Memory, p.Memory, ParseMemory))
	problems.Check("ephemeral_storage", parseInto(&base.EphemeralStorage, p.EphemeralStorage, ParseStorage))
	problems.Check("max_processes", replace(&base.MaxProcesses, p.MaxProcesses, between(1, maxProcesses)))
	return base, problems.Err()
}

func (p *LimitsPatch) fields() fields {
	return fields{
		"cpu":               text(&p.CPU),
		"memory":            text(&p.Memory),
		"ephemeral_storage": text(&p.EphemeralStorage),
		"max_processes":     integer(&p.MaxProcesses),
	}
}

func parseInto[T any](target *T, written *string, parse func(string) (T, error)) (err error) {
	if written != nil {
		*target, err = parse(*written)
	}
	return err
}

// replace sets target to a value that was written and passes check, which may be nil.
func replace[T any](target, written *T, check func(T) error) error {
	if written == nil {
		return nil
	}
	*target = *written
	if check == nil {
		return nil
	}
	return check(*written)
}

func between(least, most int64) func(int64) error {
	return func(n int64) error {
		if n < least || n > most {
			return fmt.Errorf("%d is out of range; write a whole number from %d to %d", n, least, most)
		}
		return nil
	}
}
