package spec

import (
	"fmt"
	"io/fs"
	"strconv"
)

// ParseMode reads a file's permissions.
func ParseMode(text string) (fs.FileMode, error) {
	mode, err := strconv.ParseUint(text, 8, 32)
	if err != nil || mode > 0o777 || len(text) < 3 {
		return 0, fmt.Errorf(`%q is not a mode; write octal digits from "0000" to "0777", such as "0644"`, text)
	}
	return fs.FileMode(mode), nil
}
