package spec_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/spec"
	. "github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv"
)

func TestEnvLayers(t *testing.T) {
	image := spec.ImageEnv([]string{"PATH=/bin", "A=image", "B=x=y", "broken"})
	for _, c := range []struct {
		layers []spec.Env
		want   string
	}{
		{[]spec.Env{image, {"A": "template"}, {"A": "$A $PATH"}}, "A=$A $PATH|B=x=y|PATH=/bin"},
		{[]spec.Env{image, {"PATH": "/t:$PATH"}, {"PATH": "${PATH}:/c"}}, "A=image|B=x=y|PATH=/t:/bin:/c"},
		{[]spec.Env{{"PATH": "/$1"}, {"PATH": "$PATHS:$PATH"}}, "PATH=$PATHS:/$1"},
		{[]spec.Env{{"PATH": "/t:$PATH"}, {"PATH": "/s:$PATH"}}, "PATH=/s:/t:$PATH"},
		{[]spec.Env{spec.ImageEnv(nil)}, "PATH=" + spec.DefaultPath},
	} {
		var env spec.Env
		for _, layer := range c.layers {
			env = env.With(layer)
		}
		Equal(t, fmt.Sprint(c.layers), strings.Join(env.Pairs(), "|"), c.want)
	}
}

func TestInvocation(t *testing.T) {
	const pipefail = "command set -o pipefail 2>/dev/null || :; "
	long := strings.Repeat("x", 128<<10)
	for name, c := range map[string]struct {
		command                   spec.Command
		interpreter, argv, script string
	}{
		"argv is exact":          {spec.Command{Argv: []string{"a b", "\r\n"}}, "", "a b|\r\n", ""},
		"run":                    {spec.Command{Run: "\ufeffa\r\nb"}, "python3 -c", "/bin/sh|-e|-c|" + pipefail + "a\nb", ""},
		"another shell":          {spec.Command{Run: "a", Shell: "/bin/bash"}, "", "/bin/bash|-e|-c|" + pipefail + "a", ""},
		"long run":               {spec.Command{Run: long}, "", "/bin/sh|-e", pipefail + long},
		"code":                   {spec.Command{Code: "a\r\n"}, "python3 -c", "python3|-c|a\n", ""},
		"code for node":          {spec.Command{Code: "a"}, "node -e", "node|-e|a", ""},
		"the longest argument":   {spec.Command{Code: long[1:]}, "python3 -c", "python3|-c|" + long[1:], ""},
		"long code":              {spec.Command{Code: long}, "python3 -c", "python3", long},
		"long code, joined flag": {spec.Command{Code: long}, "bash -ec", "bash|-e", long},
		"no flag":                {spec.Command{Code: "a"}, "ruby", "ruby", "a"},
		"a shell's -e":           {spec.Command{Code: "a"}, "/bin/sh -e", "/bin/sh|-e", "a"},
	} {
		got := c.command.Invocation(strings.Fields(c.interpreter))
		if argv := strings.Join(got.Argv, "|"); argv != c.argv || got.Script != c.script {
			t.Errorf("%s: got %.100q and %.100q, want %.100q and %.100q", name, argv, got.Script, c.argv, c.script)
		}
	}
}
