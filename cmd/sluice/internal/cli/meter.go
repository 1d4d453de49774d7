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
	if file, ok := a.stderr.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		return new(meter)
	}
	return drawMeter(a.stderr, total, endless)
}

func drawMeter(w io.Writer, total int64, endless bool) *meter {
	if endless {
		total = -1
	} else if total <= 0 {
		return new(meter)
	}
	return &meter{bar: progressbar.NewOptions64(total,
		progressbar.OptionSetWriter(w), progressbar.OptionSetRenderBlankState(true), progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionShowCount(), progressbar.OptionShowIts(), progressbar.OptionSetItsString("records"),
		progressbar.OptionSetWidth(20), progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionClearOnFinish())}
}

func (m *meter) add(records int) {
	if m.bar != nil {
		_ = m.bar.Add(records)
	}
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
