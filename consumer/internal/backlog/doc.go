// Package backlog keeps account of records that are handled in parallel. It has no
// I/O, clock, lock or goroutine, and allocates nothing per record.
//
// A [Queue] says which record may be handled next, and a [Tracker] says what may be
// committed. The memory of each goes with the records that are unfinished, however
// many have been finished behind a slow one.
package backlog
