package spec

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var (
	// The parser leaves the line out when it is the first.
	yamlError     = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
	tabIndent     = regexp.MustCompile(`^[ -]*\t[ \t]*[^\s#]`)
	// It comes from a web page, and YAML takes it for a letter.
	noBreakSpace = regexp.MustCompile(`^[ -]*\x{a0}|^[^#"']*:\x{a0}`)
	fence        = regexp.MustCompile("^```")
)

// syntaxError names the cause where the parser's own words would not.
func syntaxError(source string, err error) error {
	parts := yamlError.FindStringSubmatch(err.Error())
	if parts == nil {
		return err
	}
	reported, _ := strconv.Atoi(parts[1])
	said, lines := parts[2], strings.Split(source, "\n")
	find := func(pattern *regexp.Regexp, from, to int) int {
		for line := max(from, 1); line <= min(to, len(lines)); line++ {
			if pattern.MatchString(lines[line-1]) {
				return line
			}
		}
		return 0
	}
	at := func(line int, message string) error { return Problems{{Line: line, Message: message}} }

	if strings.Contains(said, "exceeded max depth") {
		return errTooDeep
	}
	if anchor := unknownAnchor.FindStringSubmatch(said); anchor != nil {
		return at(find(regexp.MustCompile(`\*`+regexp.QuoteMeta(anchor[1])+`\b`), 1, len(lines)),
			fmt.Sprintf("no anchor &%.80s comes before this; define it, or put the value in quotes", anchor[1]))
	}
	if line := find(fence, reported, reported+1); line > 0 {
		return at(line, "this is a Markdown fence; remove it and the one that closes it")
	}
	if line := find(noBreakSpace, reported-1, reported+1); line > 0 {
		return at(line, "this has a no-break space where YAML needs a plain one; type it again")
	}
	// The reported line is where the value before the tab starts. A tab in a script further up is no fault.
	if line := find(tabIndent, reported, len(lines)); line > 0 && (strings.Contains(said, "tab character") || line == max(reported, 1)) {
		return at(line, "YAML cannot be indented with tabs; use spaces")
	}
	if strings.Contains(said, "control characters") { // these have no position
		return fmt.Errorf("not valid YAML or JSON: %s", said)
	}
	return at(max(reported, 1), "not valid YAML or JSON: "+said)
}
