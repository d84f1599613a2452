package git

import (
	"path"
	"regexp"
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
	pattern                        *regexp.Regexp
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
		if rule, ok := parseIgnoreRule(strings.TrimRight(line, "\r\n")); ok {
			if r.count++; r.count > maxIgnoreRules {
				return overLimit("the text of all .gitignore files", maxIgnoreRules, "patterns")
			}
			r.byDirectory[dir] = append(r.byDirectory[dir], rule)
		}
	}
	return nil
}

func parseIgnoreRule(line string) (rule ignoreRule, ok bool) {
	glob := strings.TrimRight(line, " ")
	if glob != line && strings.HasSuffix(glob, `\`) {
		glob += " "
	}
	if glob == "" || glob[0] == '#' {
		return rule, false
	}
	glob, rule.negated = strings.CutPrefix(glob, "!")
	glob, rule.directories = strings.CutSuffix(glob, "/")
	rule.anchored = strings.Contains(glob, "/")
	var err error
	rule.pattern, err = regexp.Compile("(?s)^" + globExpression(strings.TrimPrefix(glob, "/")) + "$")
	return rule, err == nil // as in git, a malformed pattern matches nothing
}

var globToken = regexp.MustCompile(`(?s)\\.|\[[!^]?\]?(?:\[:[a-z]+:\]|\\.|[^\]])*\]|\*+|.`)

func globExpression(glob string) string {
	var expression strings.Builder
	segments := strings.Split(glob, "/")
	for n, segment := range segments {
		last := n == len(segments)-1
		switch {
		case segment == "**" && last:
			expression.WriteString(".+")
		case segment == "**":
			expression.WriteString("(?:.*/)?")
		default:
			expression.WriteString(globToken.ReplaceAllStringFunc(segment, tokenExpression))
			if !last {
				expression.WriteByte('/')
			}
		}
	}
	return expression.String()
}

func tokenExpression(token string) string {
	switch {
	case token[0] == '*':
		return "[^/]*"
	case token == "?":
		return "[^/]"
	case strings.HasPrefix(token, "[!"):
		return "[^" + token[2:]
	case token[0] == '[':
		return token
	}
	return regexp.QuoteMeta(strings.TrimPrefix(token, `\`))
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
			if (isDirectory || !rule.directories) && rule.pattern.MatchString(subject) {
				return !rule.negated
			}
		}
	}
	return false
}
