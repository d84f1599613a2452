package usage

import "time"

// Watch measures again and again until that reports the end, and spends at most a tenth of the time on it.
func Watch(measure func() (ended bool)) {
	for pause := time.Duration(0); ; {
		time.Sleep(max(pause, 200*time.Millisecond))
		began := time.Now()
		if measure() {
			return
		}
		pause = 9 * time.Since(began)
	}
}
