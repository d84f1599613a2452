//go:build linux

// Command restore plays a layer onto its container's root, which fills the overlay's upper
// directory as gVisor does from a snapshot.
package main

import (
	"log"
	"os"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/layer"
)

func main() {
	if err := layer.Apply(os.Stdin, "/"); err != nil {
		log.Fatal(err)
	}
}
