package engine

import (
	"os"
	"path/filepath"
	"sync"

	"github.com/gofrs/flock"
)

// A log that reaches this size starts again, so that a noisy step cannot fill the disk.
const maxBakeLogBytes = 32 << 20

// A bakeLog never fails a bake: what cannot be logged is dropped.
type bakeLog struct {
	mu   sync.Mutex
	file *os.File
	size int
	// running is held for as long as the bake is, for those who follow the log.
	running *flock.Flock
}

func (e *Engine) bakeLogPath(name string) string {
	return filepath.Join(e.config.DataDir, "bakes", name+".log")
}

func (e *Engine) openBakeLog(name string) *bakeLog {
	path := e.bakeLogPath(name)
	log := &bakeLog{running: flock.New(path + ".lock")}
	if os.MkdirAll(filepath.Dir(path), 0o700) == nil && log.running.RLock() == nil {
		log.file, _ = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	}
	return log
}

func (l *bakeLog) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.size += len(data); l.size > maxBakeLogBytes {
		l.size = len(data)
		_ = l.file.Truncate(0)
		_, _ = l.file.WriteString("==> earlier output was dropped\n")
	}
	_, _ = l.file.Write(data)
	return len(data), nil
}

func (l *bakeLog) Close() error {
	_ = l.file.Close()
	return l.running.Close()
}

func (e *Engine) removeBakeLog(name string) {
	_ = os.Remove(e.bakeLogPath(name))
	_ = os.Remove(e.bakeLogPath(name) + ".lock")
}
