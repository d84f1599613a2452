package osthread

import (
	"os/exec"
	"syscall"
)

// dieWithParent covers a test binary that times out or is killed, and so runs no cleanup.
func dieWithParent(process *exec.Cmd) {
	process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
