//go:build linux

// Command probe does, for tests, what BusyBox cannot.
package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/testenv/fstree"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage: probe (list DIR | mutate SEED DIR | allocate MIB | spin MILLISECONDS | peak COMMAND...)")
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
	case "peak":
		command := exec.Command(os.Args[2], os.Args[3:]...)
		command.Stderr = os.Stderr
		must(command.Output())
		fmt.Print(command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss >> 10)
	case "spin":
		fmt.Println(spin(time.Duration(number) * time.Millisecond))
	}
}

// spin returns the percentage of a core that it got. It leaves out the cost of starting
// the program, which is large on a slow machine.
func spin(length time.Duration) int64 {
	began, before := time.Now(), cpuTime()
	for time.Since(began) < length {
		continue
	}
	return 100 * (cpuTime() - before) / time.Since(began).Nanoseconds()
}

func cpuTime() int64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
