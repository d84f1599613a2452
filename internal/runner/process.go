package runner

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
)

// FindProcess gives the state of a process without waiting for it.
func FindProcess(ctx context.Context, container driver.Container, id string) (agent.Process, bool, error) {
	processes, err := container.Processes(ctx)
	if i := slices.IndexFunc(processes, func(p agent.Process) bool { return p.ID == id }); i >= 0 {
		return processes[i], true, nil
	}
	return agent.Process{}, false, err
}

// Tails returns the last bytes of a background process's streams. Once it has exited they are final.
func Tails(ctx context.Context, container driver.Container, state agent.Process, count int64) (stdout, stderr []byte, err error) {
	tail := func(stream agent.Stream) ([]byte, error) {
		if count == 0 {
			return nil, nil
		}
		query := agent.OutputQuery{ID: state.ID, Stream: stream, Offset: -count}
		if !state.Running {
			// Nothing lies at that offset, so this returns when the stream has ended.
			if _, _, err := container.Output(ctx, agent.OutputQuery{ID: state.ID, Stream: stream, Offset: 1 << 62, Wait: true}); err != nil {
				return nil, err
			}
		}
		data, span, err := container.Output(ctx, query)
		if span.Start > 0 {
			data = withoutCutStart(data)
		}
		if !span.Ended {
			data = withoutCutEnd(data)
		}
		return lastBytes(data, int(count)), err
	}
	stdout, outErr := tail(agent.Stdout)
	stderr, err = tail(agent.Stderr)
	return stdout, stderr, cmp.Or(outErr, err)
}

// Attend copies both streams of a process from offset on, until it has exited and they have ended.
func Attend(ctx context.Context, container driver.Container, id string, offset int64, options Options) (state agent.Process, err error) {
	group, ctx := errgroup.WithContext(ctx)
	if options.Interact != nil {
		go options.Interact(ctx, container, id)
	}
	group.Go(func() (err error) {
		state, err = container.Wait(ctx, id)
		return err
	})
	for stream, w := range map[agent.Stream]io.Writer{agent.Stdout: options.Stdout, agent.Stderr: options.Stderr} {
		group.Go(func() error {
			return follow(ctx, container, agent.OutputQuery{ID: id, Stream: stream, Offset: offset, Wait: true}, w)
		})
	}
	err = group.Wait()
	return state, err
}

func follow(ctx context.Context, container driver.Container, query agent.OutputQuery, w io.Writer) error {
	for {
		data, span, err := container.Output(ctx, query)
		if err != nil {
			return err
		}
		// Only a background process's output can get ahead of its reader.
		if query.Offset >= 0 && span.Start > query.Offset {
			data := fmt.Sprintf("[... %d bytes are no longer kept ...]\n", span.Start-query.Offset)
			if _, err := io.WriteString(w, data); err != nil {
				return err
			}
		}
		if _, err := w.Write(data); err != nil || span.Ended {
			return err
		}
		query.Offset = span.Start + int64(len(data))
	}
}
