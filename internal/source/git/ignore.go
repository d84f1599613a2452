package git

import (
	"path"
	"slices"
	"strings"
)

// These bound the ignore files of a work tree together.
const maxIgnoreBytes, maxIgnoreRules = 2 << 20, 50_000

// ignoreRules follow gitignore(5). go-git's matcher lets "!" reach into an ignored
// directory, and reads backslashes differently on Windows.
type ignoreRules struct {
	byDirectory  map[string][]ignoreRule
	bytes, count int
	// lastDirectory and its verdict spare the work for a file's neighbours.
	lastDirectory string
	lastIgnored   bool
}

type ignoreRule struct {
	pattern                        glob
	anchored, negated, directories bool
}

// add takes the patterns of a file in dir. Later ones win over earlier ones.
func (r *ignoreRules) add(dir string, file []byte) error {
	if r.bytes += len(dir) + len(file); r.bytes > maxIgnoreBytes {
		return overLimit("the text of all .gitignore files", maxIgnoreBytes>>20, "MiB")
	}
	if r.byDirectory == nil {
		r.byDirectory = map[string][]ignoreRule{}
	}
	for line := range strings.Lines(strings.TrimPrefix(string(file), "\ufeff")) {
		if rule, ok := parseIgnoreRule(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")); ok {
			if r.count++; r.count > maxIgnoreRules {
				return overLimit("the text of all .gitignore files", maxIgnoreRules, "patterns")
			}
			r.byDirectory[dir] = append(r.byDirectory[dir], rule)
		}
	}
	return nil
}

func parseIgnoreRule(line string) (rule ignoreRule, ok bool) {
	text := strings.TrimRight(line, " ")
	if backslashes := len(text) - len(strings.TrimRight(text, `\`)); text != line && backslashes%2 == 1 {
		text += " "
	}
	if text == "" || text[0] == '#' {
		return rule, false
	}
	text, rule.negated = strings.CutPrefix(text, "!")
	text, rule.directories = strings.CutSuffix(text, "/")
	rule.anchored = strings.Contains(text, "/")
	rule.pattern, ok = compileGlob(strings.TrimPrefix(text, "/"))
	return rule, ok // as in git, a malformed pattern matches nothing
}

// covers reports whether a file is ignored, itself or with a directory above it.
func (r *ignoreRules) covers(file string) bool {
	if dir := path.Dir(file); dir != r.lastDirectory {
		r.lastDirectory, r.lastIgnored = dir, false
		for ; dir != "." && dir != "/" && !r.lastIgnored; dir = path.Dir(dir) {
			r.lastIgnored = r.matches(dir, true)
		}
	}
	return r.lastIgnored || r.matches(file, false)
}

// matches lets the last rule of the nearest file decide.
func (r *ignoreRules) matches(name string, isDirectory bool) bool {
	for dir := name; dir != "." && dir != "/"; {
		dir = path.Dir(dir)
		relative := strings.TrimPrefix(name, dir+"/")
		for _, rule := range slices.Backward(r.byDirectory[dir]) {
			subject := relative
			if !rule.anchored {
				subject = path.Base(name)
			}
			if (isDirectory || !rule.directories) && rule.pattern.matches(subject) {
				return !rule.negated
			}
		}
	}
	return false
}
