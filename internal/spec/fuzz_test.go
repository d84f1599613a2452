package spec

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv"
)

// A quantity means what it does to Kubernetes, and a spec keeps it.
func FuzzQuantity(f *testing.F) {
	for _, seed := range []string{"256Mi", "1.5G", "500m", ".25", "1e9", "2 GiB"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := ParseStorage(text); err == nil {
			testenv.Equal(t, "bytes", int64(size), new(resource.MustParse(text)).Value())
			again, err := ParseStorage(size.String())
			testenv.Must(t, err)
			testenv.Equal(t, "the size, read again", again, size)
		}
		if cpu, err := ParseCPU(text); err == nil {
			testenv.Equal(t, "millicores", int64(cpu), new(resource.MustParse(text)).MilliValue())
			again, err := ParseCPU(cpu.String())
			testenv.Must(t, err)
			testenv.Equal(t, "the CPU, read again", again, cpu)
		}
	})
}

func FuzzImportIDAndMode(f *testing.F) {
	f.Add("file:///a#b#c")
	f.Add("0644")
	f.Fuzz(func(t *testing.T, text string) {
		bucket, name, err := ParseImportID(ImportID(text, "a.b"))
		testenv.Must(t, err)
		testenv.Equal(t, "the bucket and name", [2]string{bucket, name}, [2]string{text, "a.b"})
		if bucket, name, err := ParseImportID(text); err == nil {
			testenv.Equal(t, "nothing is dropped", text == name || text == ImportID(bucket, name), true)
		}
		if mode, err := ParseMode(text); err == nil {
			testenv.Equal(t, "the mode", fmt.Sprintf("%0*o", len(text), uint32(mode.Perm())), text)
		}
	})
}

// However a file is saved and passed, it gives the same template or is refused alike.
func FuzzSavedForms(f *testing.F) {
	f.Add("---\nimage: a # é\nx-e: &e {A: 3.10}\nenv:\n  <<: *e\nready: |\n  a\n\n  b\n")
	f.Add("{\n\t// a note\n\t\"image\": \"a\",\n}")
	f.Fuzz(func(t *testing.T, document string) {
		if !utf8.ValidString(document) || strings.ContainsAny(document, "\r\ufeff") || !documentPattern.MatchString(document) {
			return
		}
		want, wantErr := ParseTemplate(document)
		if IsBuiltin(strings.TrimSpace(document)) {
			return
		}
		windows := strings.ReplaceAll(document, "\n", "\r\n")
		wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
		testenv.Must(t, err)
		for _, saved := range []string{"\ufeff" + document, windows, wide, base64.StdEncoding.EncodeToString([]byte(wide))} {
			if got, err := ParseTemplate(saved); (err == nil) != (wantErr == nil) || got.Spec() != want.Spec() {
				t.Errorf("%q gives %s, %v; want %s, %v", saved, got.Spec(), err, want.Spec(), wantErr)
			}
		}
	})
}

// Any text that jsonencode or a YAML writer puts in env comes out as it went in. In a manifest, so does its escaped form.
func FuzzValuesStayText(f *testing.F) {
	f.Add("<<", "3.10")
	f.Add("A", "$(A) $$ /* é */ \u2028\n")
	f.Fuzz(func(t *testing.T, name, value string) {
		want := Env{name: value}
		if want.Validate() != nil || !utf8.ValidString(name) || !utf8.ValidString(value) || len(name) > maxKeyBytes || name == "PATH" {
			return
		}
		encoded, err := json.Marshal(Template{Image: "a", Env: want, StartupTimeoutSeconds: 1})
		testenv.Must(t, err)
		scalar := func(text string) string {
			encoded, err := yaml.Marshal(yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: text})
			testenv.Must(t, err)
			return string(encoded)
		}
		for _, document := range []string{
			string(encoded),
			"/* a note */" + string(encoded),
			"image: a\nenv:\n ? " + scalar(name) + " : " + scalar(value),
			fmt.Sprintf(`{"apiVersion":%q,"kind":%q,"spec":{"podTemplate":{"spec":{"containers":[{"name":"a","image":"a","command":[],"env":[{"name":%s,"value":%s}]}]}}}}`,
				manifestVersion, manifestKind, canonicalJSON(name), canonicalJSON(strings.ReplaceAll(value, "$", "$$"))),
		} {
			if got, err := ParseTemplate(document); err != nil || !reflect.DeepEqual(got.Env, want) {
				t.Errorf("%s gives %q, %v", document, got.Env, err)
			}
		}
	})
}
