package cli

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// A meter draws progress for a person. A failure to draw is no reason to stop.
type meter struct {
	bar *progressbar.ProgressBar // nil if nobody is watching
}

// newMeter draws a bar up to total, or a count if the work is endless. It draws
// nothing unless standard error is a terminal.
func (a *app) newMeter(total int64, endless bool) *meter {
	return a.showMeter(total, endless)
}

// newByteMeter is for a reader's bytes, which the meter takes as an io.Writer.
func (a *app) newByteMeter(total int64) *meter {
	return a.showMeter(total, false, progressbar.OptionShowBytes(true))
}

func (a *app) showMeter(total int64, endless bool, options ...progressbar.Option) *meter {
	if !isTerminal(a.stderr) {
		return new(meter)
	}
	m := drawMeter(a.stderr, total, endless, options...)
	a.meter.Store(m)
	return m
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func isRegularFile(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}

func drawMeter(w io.Writer, total int64, endless bool, options ...progressbar.Option) *meter {
	if endless {
		total = -1
	} else if total <= 0 {
		return new(meter)
	}
	if len(options) == 0 {
		options = []progressbar.Option{progressbar.OptionShowIts(), progressbar.OptionSetItsString("records")}
	}
	return &meter{bar: progressbar.NewOptions64(total, append(options,
		progressbar.OptionSetWriter(w), progressbar.OptionSetRenderBlankState(true), progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionShowCount(),
		progressbar.OptionSetWidth(20), progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionClearOnFinish())...)}
}

func (m *meter) add(records int) {
	if m.bar != nil {
		_ = m.bar.Add(records)
	}
}

func (m *meter) Write(p []byte) (int, error) {
	m.add(len(p))
	return len(p), nil
}

// stop leaves the line empty, for a summary.
func (m *meter) stop() {
	if m.bar != nil {
		_ = m.bar.Clear()
	}
}

// counted returns "1 record" or "2 records".
func counted(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
