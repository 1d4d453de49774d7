// Package examples runs the examples that need a server, as their comments tell a
// user to.
package examples
