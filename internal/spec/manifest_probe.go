package spec

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A manifestProbe has no field when the container has no such probe.
type manifestProbe struct {
	field                   string
	command                 sourced[[]string]
	httpPort, tcpPort       sourced[string]
	path                    *string
	delay, period, failures *int64
}

func (p *manifestProbe) read(d *decoder, field string, node *yaml.Node) {
	const (
		plain   = "a probe is a plain request to localhost"
		useExec = plain + "; use an exec probe"
	)
	count := func(target **int64) reader { return checked(target, integer, between(0, math.MaxInt32)) }
	host := only(plain, "localhost", "127.0.0.1")
	p.field = field
	object(fields{
		"exec":      object(fields{"command": p.command.from(textList(&p.command.value))}),
		"tcpSocket": object(fields{"port": p.tcpPort.from(text(&p.tcpPort.value)), "host": host}),
		"httpGet": object(fields{
			"port":        p.httpPort.from(text(&p.httpPort.value)),
			"path":        checked(&p.path, text, checkNoNUL),
			"host":        host,
			"scheme":      only(plain, "HTTP"),
			"protocol":    only(plain, "HTTP1"),
			"httpHeaders": refused(useExec),
		}),
		"grpc":                          refused(useExec),
		"initialDelaySeconds":           count(&p.delay),
		"periodSeconds":                 count(&p.period),
		"failureThreshold":              count(&p.failures),
		"timeoutSeconds":                count(new(*int64)),
		"successThreshold":              only("a sandbox is ready at the first pass", "1"),
		"terminationGracePeriodSeconds": refused(noGracePeriod),
	})(d, field, node)
}

// readiness joins every probe into one ready script, and gives the time that the slowest container may take.
func readiness(d *decoder, containers []manifestContainer) (script *string, timeout *int64) {
	var lines []string
	var longest int64
	for i, c := range containers {
		for _, p := range []manifestProbe{c.startup, c.readiness} {
			switch {
			case p.field == "":
			case i > 0 && p.command.value != nil:
				d.reject(p.field+".exec", "cannot be honoured: probes run in the first container; use tcpSocket or httpGet")
			default:
				lines = append(lines, p.script(d, c))
				d.check(p.field, CheckReady(strings.Join(lines, "\n")))
			}
		}
		longest = max(longest, c.startupSeconds())
	}
	if len(lines) == 0 {
		return nil, nil
	}
	return new(strings.Join(lines, "\n")), new(min(longest, maxSeconds))
}

// startupSeconds is what a startup probe allows. Kubernetes waits for ever on a
// readiness probe, so that adds the default.
func (c *manifestContainer) startupSeconds() (seconds int64) {
	if p := c.startup; p.field != "" {
		seconds = valueOf(p.delay) + cmp.Or(valueOf(p.period), 10)*cmp.Or(valueOf(p.failures), 3)
	}
	if p := c.readiness; p.field != "" {
		seconds += valueOf(p.delay) + defaultStartupSeconds
	}
	return seconds
}

// The kernel's tables show a listener with no tool but the shell. A loopback listener counts too.
const tcpProbe = `(for table in /proc/net/tcp /proc/net/tcp6; do
  [ -r $table ] || continue
  while read -r _ address _ state _; do [ "${address#*:} $state" != "%04X 0A" ] || exit 0; done <$table
done; echo "nothing listens on port %[1]d" >&2; exit 1)`

const httpProbe = `(url=%s; unset http_proxy HTTP_PROXY all_proxy ALL_PROXY
if command -v curl >/dev/null; then curl -fsSLg -o /dev/null "$url"
elif command -v wget >/dev/null; then wget -q -O /dev/null "$url"
elif command -v python3 >/dev/null; then python3 -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])' "$url"
elif command -v node >/dev/null; then node -e 'fetch(process.argv[1]).then(r => process.exit(r.ok ? 0 : 1))' "$url"
else echo "an httpGet probe needs curl, wget, python3 or node in the image; use tcpSocket or exec" >&2; exit 127; fi)`

func (p manifestProbe) script(d *decoder, c manifestContainer) string {
	exec, tcp, http := len(valueOf(p.command.value)) > 0, p.tcpPort.value != nil, p.httpPort.value != nil
	switch {
	case exec && !tcp && !http:
		// Here the kubelet fills in variables as they were written.
		x := expander{env: Env{}}
		for _, v := range c.env {
			x.env[valueOf(v.name)] = valueOf(v.value)
		}
		words := x.expandAll(d, p.command.field, *p.command.value)
		for i, word := range words {
			words[i] = shellWord(word)
		}
		return strings.Join(words, " ")
	case tcp && !exec && !http:
		return fmt.Sprintf(tcpProbe, c.port(d, p.tcpPort))
	case http && !exec && !tcp:
		url := fmt.Sprintf("http://127.0.0.1:%d/%s", c.port(d, p.httpPort), strings.TrimPrefix(valueOf(p.path), "/"))
		return fmt.Sprintf(httpProbe, shellWord(url))
	}
	d.reject(p.field, "needs exactly one of exec.command, httpGet.port and tcpSocket.port")
	return ""
}

// port reads a port's number, or the name that the container gives it.
func (c *manifestContainer) port(d *decoder, written sourced[string]) uint16 {
	number, err := strconv.ParseInt(*written.value, 10, 64)
	for _, p := range c.ports {
		if err != nil && valueOf(p.name) == *written.value {
			number, err = valueOf(p.number), nil
		}
	}
	if err != nil {
		d.reject(written.field, "%.80q names none of the container's ports; write the number", *written.value)
		return 0
	}
	port, err := parsePort(number)
	d.check(written.field, err)
	return port
}

var (
	plainWord = regexp.MustCompile(`^[\w./:,@%+-]+$`)
	// The quotes after a CR keep it from being taken for half of a Windows line end.
	inQuotes = strings.NewReplacer(`'`, `'\''`, "\r", "\r''")
)

func shellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + inQuotes.Replace(word) + "'"
}
