// Command versions prints its arguments in the order of semantic versions.
package main

import (
	"fmt"
	"os"

	"golang.org/x/mod/semver"
)

func main() {
	versions := os.Args[1:]
	semver.Sort(versions)
	fmt.Println(versions)
}
