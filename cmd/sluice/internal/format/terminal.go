package format

import (
	"bufio"
	"bytes"
	"fmt"
	"unicode"
	"unicode/utf8"

	"github.com/sluice/sluice/client"
)

// ForTerminal wraps a format so that no record can drive a terminal, or pass for two.
// One goroutine at a time may use the result.
func ForTerminal(f Format) Format {
	t := &terminal{Format: f}
	t.plain = bufio.NewWriter(&t.line)
	return t
}

type terminal struct {
	Format
	line  bytes.Buffer
	plain *bufio.Writer
}

func (t *terminal) Write(w *bufio.Writer, r *client.Record) {
	t.line.Reset()
	t.Format.Write(t.plain, r)
	_ = t.plain.Flush() // to memory
	_, _ = w.Write(append(AppendEscaped(w.AvailableBuffer(), bytes.TrimSuffix(t.line.Bytes(), []byte("\n"))), '\n'))
}

// AppendEscaped spells out control characters but the tab, those that reorder text, and
// bytes that are not UTF-8. JSON stays valid, and means the same.
func AppendEscaped(dst, text []byte) []byte {
	for len(text) > 0 {
		switch r, size := utf8.DecodeRune(text); {
		case r == '\n':
			dst, text = append(dst, `\n`...), text[1:]
		case r == utf8.RuneError && size == 1, r < ' ' && r != '\t':
			dst, text = fmt.Appendf(dst, `\x%02x`, text[0]), text[1:]
		case r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control):
			dst, text = fmt.Appendf(dst, `\u%04x`, r), text[size:]
		default:
			dst, text = append(dst, text[:size]...), text[size:]
		}
	}
	return dst
}
