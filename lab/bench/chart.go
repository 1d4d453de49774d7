package main

import (
	"errors"
	"fmt"
	"html"
	"os"
	"slices"
	"strings"
)

// The chart's measures, in pixels. It has a panel for each case, two abreast.
const (
	headerHeight = 36
	panelWidth   = 380
	labelWidth   = 130
	longestBar   = 180
	lineHeight   = 19
	margin       = 12
)

// The chart has its own background, since a page's theme may differ from the system's.
const chartStyle = `<style>
text { font: 12px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600 } .label { text-anchor: end }
.page { fill: #ffffff } .ours { fill: #0969da } .peer { fill: #afb8c1 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .page { fill: #0d1117 } .ours { fill: #4493f8 } .peer { fill: #59636e }
}
</style>`

func writeChart(file string, heats []heat) error {
	if len(heats) == 0 {
		return errors.New("-chart needs a row that compares the clients, such as Produce 100 B")
	}
	const title = "CPU nanoseconds per record. Shorter is better, and each case has its own scale."
	panelHeight := (len(heats[0].entries) + 2) * lineHeight
	width, height := 2*panelWidth, headerHeight+(len(heats)+1)/2*panelHeight
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" role="img" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d">`+"\n", width, height)
	fmt.Fprintf(&svg, "<title>%s</title>\n%s\n", title, chartStyle)
	fmt.Fprintf(&svg, `<rect class="page" width="%d" height="%d" rx="6"/><text x="%d" y="22">%s</text>`+"\n", width, height, margin, title)
	for i, h := range heats {
		fmt.Fprintf(&svg, `<g transform="translate(%d %d)">`+"\n%s</g>\n", i%2*panelWidth, headerHeight+i/2*panelHeight, panel(h))
	}
	return os.WriteFile(file, []byte(svg.String()+"</svg>\n"), 0o644)
}

func panel(h heat) string {
	var svg strings.Builder
	fmt.Fprintf(&svg, `<text class="title" x="%d" y="14">%s</text>`+"\n", margin, html.EscapeString(h.name))
	most := slices.MaxFunc(h.entries, by(cpu)).median(cpu)
	for i, e := range h.entries {
		class := "peer"
		if i == 0 {
			class = "ours"
		}
		name, _, _ := strings.Cut(e.label, ",") // without its idiom
		top, length := (i+1)*lineHeight+3, int(longestBar*e.median(cpu)/most)
		fmt.Fprintf(&svg, `<text class="label" x="%d" y="%d">%s</text>`, labelWidth-6, top+11, html.EscapeString(name))
		fmt.Fprintf(&svg, `<rect class="%s" x="%d" y="%d" width="%d" height="14" rx="2"/>`, class, labelWidth, top, length)
		fmt.Fprintf(&svg, `<text x="%d" y="%d">%s</text>`+"\n", labelWidth+length+6, top+11, figure(e.median(cpu)))
	}
	return svg.String()
}
