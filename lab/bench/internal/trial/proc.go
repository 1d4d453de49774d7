package trial

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// CPU returns what a live process has used. It needs Linux.
func CPU(pid int) (time.Duration, error) {
	// This is the clock that clock_getcpuclockid names. /proc counts only in steps of 10 ms.
	var used unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|2), &used); err != nil {
		return 0, fmt.Errorf("read the CPU time of process %d: %w", pid, err)
	}
	return time.Duration(used.Nano()), nil
}

// PeakMiB returns the most that a live process has had resident. It needs Linux.
func PeakMiB(pid int) (float64, error) {
	return ProcMiB(fmt.Sprintf("/proc/%d/status", pid), "VmHWM")
}

// ProcMiB returns a field that is in kB.
func ProcMiB(file, name string) (float64, error) {
	field, err := ProcField(file, name)
	if err != nil {
		return 0, err
	}
	kib, err := strconv.ParseFloat(strings.TrimSuffix(field, " kB"), 64)
	return kib / 1024, err
}

// ProcField returns the first value of that name in a file of "name: value" lines.
func ProcField(file, name string) (string, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value), nil
		}
	}
	return "", fmt.Errorf("%s has no %s", file, name)
}
