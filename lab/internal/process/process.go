// Package process runs the lab's servers and tools as children that cannot outlive
// the test.
package process

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// A Process is a child that cannot outlive this one.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{} // closed once the child and its guard are gone
	err  error         // how the child ended; set before done is closed
}

// guardScript kills the process $1 when its standard input ends, as a pipe from
// this process does even after a panic, a test timeout or kill -9. Linux's
// parent-death signal would be shorter, but macOS has none.
const guardScript = `trap '' INT TERM HUP; read _; kill -9 "$1"`

// Start starts a command. Only the Process may wait for it.
func Start(cmd *exec.Cmd) (*Process, error) {
	if err := cmd.Start(); errors.Is(err, exec.ErrNotFound) {
		return nil, fmt.Errorf("%w (lab/README.md lists what the lab needs)", err)
	} else if err != nil {
		return nil, err
	}
	guard := exec.Command("sh", "-c", guardScript, "guard", strconv.Itoa(cmd.Process.Pid))
	_, err := guard.StdinPipe() // held open by guard until its Wait
	if err == nil {
		err = guard.Start()
	}
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return nil, fmt.Errorf("guard %s: %w", cmd.Path, err)
	}
	p := &Process{cmd: cmd, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.err = cmd.Wait()
		// The guard must not act now: the ID may pass to another process.
		_ = guard.Process.Kill()
		_ = guard.Wait()
	}()
	return p, nil
}

// PID returns the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Kill ends the process as kill -9 does, and waits until it is gone.
func (p *Process) Kill() { p.Stop(os.Kill) }

// Stop sends a signal that ends the process, and waits until it is gone.
func (p *Process) Stop(signal os.Signal) {
	_ = p.cmd.Process.Signal(signal) // fails only if it has already ended
	<-p.done
}

// Await polls until check passes, the process ends or ctx does.
func (p *Process) Await(ctx context.Context, check func() error) error {
	tick := time.NewTicker(50 * time.Millisecond)
	defer tick.Stop()
	for {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-tick.C:
		case <-p.done:
			return fmt.Errorf("it has ended (%s)", p.cmd.ProcessState)
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", err, context.Cause(ctx))
		}
	}
}

// Ended reports whether the process is gone.
func (p *Process) Ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Output is what a program printed.
type Output struct {
	Stdout, Stderr string
}

// Capture runs a command, which ctx must be able to end, and returns its output.
func Capture(ctx context.Context, cmd *exec.Cmd) (Output, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	p, err := Start(cmd)
	if err != nil {
		return Output{}, err
	}
	<-p.done
	out := Output{Stdout: stdout.String(), Stderr: stderr.String()}
	if p.err != nil {
		return out, fmt.Errorf("%s: %w\n%s%s",
			filepath.Base(cmd.Path), errors.Join(p.err, ctx.Err()), Tail(out.Stdout), Tail(out.Stderr))
	}
	return out, nil
}

// Tail returns enough of the end of a log to hold a Java stack trace.
func Tail(log string) string {
	const maxLines, maxLineBytes = 40, 400
	var b strings.Builder
	lines := strings.SplitAfter(log, "\n")
	for _, line := range lines[max(0, len(lines)-maxLines):] {
		if len(line) > maxLineBytes {
			line = line[:maxLineBytes] + "...\n"
		}
		b.WriteString(line)
	}
	return b.String()
}
