package server

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

func findProgram(name string, env []string, dir string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	searched, _ := lookUpEnv(env, "PATH")
	for _, entry := range filepath.SplitList(searched) {
		if !filepath.IsAbs(entry) {
			entry = filepath.Join(dir, entry)
		}
		candidate := filepath.Join(entry, name)
		if info, err := os.Stat(candidate); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return candidate, nil
		}
	}
	return "", fs.ErrNotExist
}

func lookUpEnv(env []string, name string) (string, bool) {
	for _, pair := range env {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value, true
		}
	}
	return "", false
}

// mergeEnv keeps, of each name, the value of the last list that has it.
func mergeEnv(lists ...[]string) []string {
	var merged []string
	position := map[string]int{}
	for _, list := range lists {
		for _, pair := range list {
			name, _, _ := strings.Cut(pair, "=")
			if i, seen := position[name]; seen {
				merged[i] = pair
				continue
			}
			position[name] = len(merged)
			merged = append(merged, pair)
		}
	}
	return merged
}
