package main

import (
	"os"
	"runtime/debug"
	"slices"
	"strings"
)

// tune sets the process up for what Terraform asks of it: thousands of small calls.
func tune() {
	// The SDK formats a trace line for each attribute of each call, which Terraform parses and drops.
	if !slices.ContainsFunc(os.Environ(), func(pair string) bool { return strings.HasPrefix(pair, "TF_LOG") && !strings.HasSuffix(pair, "=") }) {
		for _, logger := range []string{"TF_LOG_SDK", "TF_LOG_SDK_FRAMEWORK", "TF_LOG_SDK_PROTO"} {
			_ = os.Setenv(logger, "error") // the name and the value are valid
		}
	}
	// Most of the heap dies young. The limit is soft, and keeps a large live heap from being multiplied.
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetGCPercent(400)
		debug.SetMemoryLimit(128 << 20)
	}
}
