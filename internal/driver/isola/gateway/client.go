// Package gateway is a client of Isola's REST API. Unlike Isola's SDKs it never repeats a request
// that starts something or feeds it input, since the API cannot tell a repeat from a second one.
package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/agent/clock"
)

const (
	maxAnswerBytes = 32 << 20
	// requestTimeout is above the gateway's own limits. Streams have none.
	requestTimeout = 2 * time.Minute
	attempts       = 6
	firstPause     = 100 * time.Millisecond
	longestPause   = 10 * time.Second
)

// A Client is safe for concurrent use.
type Client struct {
	// URL has one spelling for each gateway.
	URL  string
	http *http.Client
}

// New does no I/O. Its errors never repeat what could be a credential.
func New(address string) (*Client, error) {
	parsed, err := url.Parse(address)
	switch {
	case err != nil || parsed.Hostname() == "" || (parsed.Scheme != "http" && parsed.Scheme != "https"):
		return nil, errors.New(`is not an HTTP URL; write one such as "http://localhost:8080"`)
	case parsed.User != nil || parsed.RawQuery != "" || parsed.Fragment != "":
		return nil, errors.New("has a login, parameters or a fragment, which Isola's gateway does not take; remove them")
	}
	host := strings.TrimSuffix(strings.ToLower(parsed.Host), map[string]string{"http": ":80", "https": ":443"}[parsed.Scheme])
	transport := http.DefaultTransport.(*http.Transport).Clone() // it is nothing else
	transport.MaxIdleConnsPerHost = transport.MaxIdleConns
	// Short, since a POST on a connection that the server is just closing cannot be sent again.
	transport.IdleConnTimeout = 4 * time.Second
	return &Client{
		URL: parsed.Scheme + "://" + host + strings.TrimRight(parsed.EscapedPath(), "/"),
		// Following a redirect would send a POST a second time.
		http: &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }},
	}, nil
}

type request struct {
	method, path string
	query        url.Values
	header       http.Header
	body         []byte
}

func post[T any](path string, query url.Values, body T) request {
	encoded, _ := json.Marshal(body) // this package's types always encode
	return request{method: http.MethodPost, path: path, query: query, header: http.Header{"Content-Type": {"application/json"}}, body: encoded}
}

func postBytes(path string, query url.Values, body []byte) request {
	return request{method: http.MethodPost, path: path, query: query, header: http.Header{"Content-Type": {"application/octet-stream"}}, body: body}
}

// stream makes one attempt, with no time limit.
func (c *Client) stream(ctx context.Context, r request, use func(io.Reader) error) error {
	target := strings.TrimSuffix(c.URL+r.path+"?"+r.query.Encode(), "?")
	outgoing, err := http.NewRequestWithContext(ctx, r.method, target, bytes.NewReader(r.body))
	if err != nil {
		return err
	}
	if r.header != nil {
		outgoing.Header = r.header.Clone()
	}
	response, err := c.http.Do(outgoing)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		// Not %w: a socket's ENOENT or EOF must not pass for that of a file.
		return fmt.Errorf("no answer from Isola's gateway at %s (%s); check isola.url, and that the gateway can be reached from here", c.URL, failure.Err.Error())
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return newError(response)
	}
	return use(response.Body)
}

func (c *Client) once(ctx context.Context, r request, use func(io.Reader) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, requestTimeout, fmt.Errorf("no answer from Isola's gateway at %s within %s", c.URL, requestTimeout))
	defer cancel()
	return c.stream(ctx, r, use)
}

// repeated is for a request that does no harm when it arrives twice.
func (c *Client) repeated(ctx context.Context, r request, use func(io.Reader) error) error {
	for attempt := 1; ; attempt++ {
		err := c.once(ctx, r, use)
		if err == nil || !backOff(ctx, attempt, err) {
			return err
		}
	}
}

// backOff waits after a failed attempt, and says whether to make another.
func backOff(ctx context.Context, attempt int, err error) bool {
	pause := firstPause << (attempt - 1)
	if refusal, ok := errors.AsType[*Error](err); ok {
		pause = min(max(pause, refusal.retryAfter), longestPause)
	}
	return attempt < attempts && isPassing(err) && clock.Sleep(ctx, pause)
}

func into[T any](answer *T) func(io.Reader) error {
	return func(body io.Reader) error {
		if err := json.NewDecoder(io.LimitReader(body, maxAnswerBytes)).Decode(answer); err != nil {
			return fmt.Errorf("the answer is cut short or not Isola's (%s); check isola.url", err.Error())
		}
		return nil
	}
}

func discard(io.Reader) error { return nil }
