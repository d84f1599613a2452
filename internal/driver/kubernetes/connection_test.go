package kubernetes

import (
	"path/filepath"
	"testing"

	. "github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv"
)

func TestSettingsNeverFallBack(t *testing.T) {
	dir := t.TempDir()
	ambient, empty := filepath.Join(dir, "ambient"), filepath.Join(dir, "empty")
	WriteFile(t, empty, "")
	WriteFile(t, ambient, `{apiVersion: v1, kind: Config, current-context: a, clusters: [{name: a, cluster: {server: "https://ambient.test"}}],
  users: [{name: a, user: {token: ambient}}], contexts: [{name: a, context: {cluster: a, user: a, namespace: ambient}}]}`)
	t.Setenv("KUBECONFIG", ambient)

	config, namespace, err := Connection{}.load()
	Must(t, err)
	Equal(t, "with no settings", config.Host+" "+config.BearerToken+" "+namespace, "https://ambient.test ambient ambient")
	config, namespace, err = Connection{Host: "chosen.test"}.load()
	Must(t, err)
	Equal(t, "with a host", config.Host+" "+config.BearerToken+" "+namespace, "https://chosen.test  default")

	for want, connection := range map[string]Connection{
		"config_path":      {ConfigPaths: []string{filepath.Join(dir, "missing")}},
		"names no cluster": {ConfigPaths: []string{empty}},
		"other":            {Context: "other"},
		"host is empty":    {Blank: "host"},
	} {
		_, _, err := connection.load()
		Fails(t, err, want)
	}
}
