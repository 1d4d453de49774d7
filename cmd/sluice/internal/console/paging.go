package console

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
)

const rowsPerPage = 100

// A pager says which rows of a list a page has. Pages and rows count from 1.
type pager struct {
	First, Last, Total int
	Previous, Next     string // links, or empty
}

// paginate returns the rows of the page that a parameter asks for, or of the nearest.
func paginate[T any](rows []T, path string, query url.Values, parameter string) ([]T, pager) {
	pages := max(1, (len(rows)+rowsPerPage-1)/rowsPerPage)
	asked, _ := strconv.Atoi(query.Get(parameter))
	n := min(max(asked, 1), pages)
	p := pager{First: (n-1)*rowsPerPage + 1, Last: min(n*rowsPerPage, len(rows)), Total: len(rows)}
	if n > 1 {
		p.Previous = relink(path, query, parameter, n-1)
	}
	if n < pages {
		p.Next = relink(path, query, parameter, n+1)
	}
	return rows[p.First-1 : p.Last], p
}

// named keeps the rows whose name holds some text, in any letter case.
func named[T any](rows []T, text string, name func(T) string) []T {
	text = strings.ToLower(strings.TrimSpace(text))
	return slices.DeleteFunc(rows, func(row T) bool { return !strings.Contains(strings.ToLower(name(row)), text) })
}
