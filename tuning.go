package main

import (
	"os"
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
	ballast = make([]byte, 32<<20)
}

// ballast keeps a small heap from being collected all the time. It is never touched, so it takes no memory.
var ballast []byte //nolint:unused // it only has to be held
