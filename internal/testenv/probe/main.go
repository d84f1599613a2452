//go:build linux

// Command probe does, inside a test's sandbox, what BusyBox cannot.
package main

import (
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv/fstree"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage: probe (list DIR | mutate SEED DIR | allocate MIB | spin MILLISECONDS)")
	}
	number, _ := strconv.Atoi(os.Args[2])
	switch os.Args[1] {
	case "list":
		fmt.Print(must(fstree.List(os.Args[2])))
	case "mutate":
		fmt.Fprintln(os.Stderr, strings.Join(must(fstree.Mutate(os.Args[3], uint64(number), 120)), "\n"))
	case "allocate":
		memory := make([]byte, number<<20)
		for i := 0; i < len(memory); i += 4096 {
			memory[i] = 1
		}
		fmt.Println("allocated")
	case "spin":
		fmt.Println(spin(time.Duration(number) * time.Millisecond))
	}
}

// spin returns the percentage of a core that it got.
func spin(length time.Duration) int64 {
	began := time.Now()
	for time.Since(began) < length {
		continue
	}
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return 100 * (usage.Utime.Nano() + usage.Stime.Nano()) / time.Since(began).Nanoseconds()
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
