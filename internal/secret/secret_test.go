package secret_test

import (
	"bytes"
	"encoding/base64"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/secret"
	. "github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv"
)

const (
	token = "tok/en+s3cr3t-value"
	key   = "first line of the key\nsecond line of the key\n"
)

func TestMasking(t *testing.T) {
	matcher := secret.NewOutputMatcher([]string{token, key, "aaaaaa"})
	random := rand.New(rand.NewPCG(1, 2))
	for text, want := range map[string]string{
		"a " + token + " b\n":                             "a *** b\n",
		token + "\n\n" + token + token:                    "***\n\n******",
		"tok/en+s3\r\ncr3t-value\r\n":                     "***\r\n",
		"tok/en+s3cr3t-valu\n":                            "tok/en+s3cr3t-valu\n",
		"toktok/en+s3cr3t-value tok":                      "tok*** tok",
		"https://u:tok%2Fen%2Bs3cr3t-value@host":          "https://u:***@host",
		"<" + strings.ReplaceAll(key, "\n", "\r\n") + ">": "<***\r\n>",
		"2 second line of the key\n":                      "2 ***\n",
		"b" + strings.Repeat("a", 50) + "b":               "b***b",
	} {
		for range 50 {
			var got bytes.Buffer
			masker := matcher.Masking(&got)
			for rest := text; rest != ""; {
				n := 1 + random.IntN(len(rest))
				_, err := io.WriteString(masker, rest[:n])
				Must(t, err)
				rest = rest[n:]
			}
			Must(t, masker.Close())
			Equal(t, text, got.String(), want)
		}
	}
}

func TestBase64IsMaskedAtEveryAlignment(t *testing.T) {
	for _, user := range []string{"a:", "ab:", "abc:"} {
		masked := secret.NewMatcher([]string{token}).MaskBytes([]byte(base64.StdEncoding.EncodeToString([]byte(user + token))))
		Equal(t, string(masked), bytes.Contains(masked, []byte(secret.Mask)) && len(masked) < 16, true)
	}
}

func TestOrdinaryOutputIsNotHeldBack(t *testing.T) {
	var got bytes.Buffer
	_, err := io.WriteString(secret.NewMatcher([]string{token}).Masking(&got), "name? ")
	Must(t, err)
	Equal(t, "before Close", got.String(), "name? ")
}

func TestPromptMaskingFinishesLines(t *testing.T) {
	var got bytes.Buffer
	masker := secret.NewMatcher([]string{token}).MaskingPromptly(&got)
	for _, step := range [][2]string{
		{"start\n", "start\n"}, {"t\n", "t\n"}, {"o\n", "o\n"}, {"k\n", "k\n"}, {"/\n", ""}, {token[4:] + "\n", "***\n"},
		{"to", ""}, {token[2:] + " to\n", "*** to\n"}, {"go " + token + "\n", "go ***\n"},
	} {
		got.Reset()
		_, err := io.WriteString(masker, step[0])
		Must(t, err)
		Equal(t, "after "+step[0], got.String(), step[1])
	}
}

func TestGuard(t *testing.T) {
	guard := func(entries ...Entry) ([]byte, error) {
		var out bytes.Buffer
		err := secret.NewMatcher([]string{token, key}).Guard(func(w io.Writer) error {
			_, err := w.Write(Tar(t, entries...))
			return err
		})(&out)
		return out.Bytes(), err
	}
	clean := []Entry{File("a", token[:9]), File("b", token[9:]), File("c", "first line of the key")}
	passed, err := guard(clean...)
	Must(t, err)
	Equal(t, "unchanged", bytes.Equal(passed, Tar(t, clean...)), true)

	_, err = guard(File("a", ""), File("root/.netrc", strings.Repeat("x", 256<<10-5)+token))
	Fails(t, err, `"/root/.netrc" contains a secret`)
	_, err = guard(File("named-"+token, ""))
	Fails(t, err, `"/named-***"`)
	_, err = guard(Link('2', "link", token))
	Fails(t, err, `"/link"`)
}

func FuzzMasking(f *testing.F) {
	f.Add("x"+token+"\n"+token[:5], 3)
	matcher := secret.NewOutputMatcher([]string{token, key})
	f.Fuzz(func(t *testing.T, text string, cut int) {
		cut = int(uint(cut) % uint(len(text)+1))
		var got bytes.Buffer
		masker := matcher.Masking(&got)
		_, _ = io.WriteString(masker, text[:cut])
		_, _ = io.WriteString(masker, text[cut:])
		Must(t, masker.Close())
		Equal(t, "cut or whole", got.String(), string(matcher.MaskBytes([]byte(text))))
		Equal(t, "leaked", strings.Contains(got.String(), token), false)
	})
}

// A layer passes unchanged exactly when no file of it holds the secret.
func FuzzGuard(f *testing.F) {
	f.Add(token[:9], token[9:])
	matcher := secret.NewMatcher([]string{token})
	f.Fuzz(func(t *testing.T, before, after string) {
		guard := func(entries ...Entry) error {
			var out bytes.Buffer
			packed := Tar(t, entries...)
			err := matcher.Guard(func(w io.Writer) error { _, err := w.Write(packed); return err })(&out)
			Equal(t, "passed unchanged, or refused", err != nil || bytes.Equal(out.Bytes(), packed), true)
			return err
		}
		Fails(t, guard(File("a", before+token+after)), `"/a" contains a secret`)
		isClean := func(text string) bool { return string(matcher.MaskBytes([]byte(text))) == text }
		if isClean(before) && isClean(after) {
			Must(t, guard(File("a", before), File("b", after)))
		}
	})
}
