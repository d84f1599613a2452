package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver/resident"
	"github.com/sandbox-iac/terraform-provider-sandbox/internal/stream"
)

// openAgent starts the stream of an agent.Link. Exec can lose the end of either direction and
// still report success, so nothing rests on it: the calls inside have their own checksums and replies.
func (c *cluster) openAgent(pod, container string) (io.ReadWriteCloser, error) {
	request := c.pods.request(http.MethodPost, pod).SubResource("exec").Param("container", container).
		Param("stdin", "true").Param("stdout", "true").Param("stderr", "true")
	for _, word := range []string{resident.Program, agent.VerbConnect, container} {
		request.Param("command", word)
	}
	modern, modernErr := remotecommand.NewWebSocketExecutor(c.config, http.MethodGet, request.URL().String())
	older, olderErr := remotecommand.NewSPDYExecutor(c.config, http.MethodPost, request.URL())
	if err := errors.Join(modernErr, olderErr); err != nil {
		return nil, err
	}
	executor, err := remotecommand.NewFallbackExecutor(modern, older, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
	if err != nil {
		return nil, err
	}

	ctx, cancel := context.WithCancel(context.Background())
	stdin, toAgent := io.Pipe()
	fromAgent, stdout := io.Pipe()
	go func() {
		complaint := stream.Head{Limit: 1 << 10}
		err := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout, Stderr: &complaint})
		switch said := complaint.String(); {
		case said != "":
			err = fmt.Errorf("exec: %s", said)
		case err == nil:
			err = io.ErrUnexpectedEOF
		case strings.Contains(err.Error(), " is forbidden: "): // client-go keeps only the text
			err = fmt.Errorf("%w; %w", err, errNoRole)
		}
		_, _ = stdin.CloseWithError(err), stdout.CloseWithError(err)
	}()
	return execStream{fromAgent, toAgent, cancel}, nil
}

type execStream struct {
	*io.PipeReader
	*io.PipeWriter
	cancel context.CancelFunc
}

func (s execStream) Close() error {
	s.cancel()
	return errors.Join(s.PipeWriter.Close(), s.PipeReader.Close())
}
