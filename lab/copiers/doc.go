// Package copiers has only tests. They kill processes that copy a topic in
// transactions, and the broker under them, and then count every record.
package copiers
