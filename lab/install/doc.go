// Package install uses Sluice from outside its repository: it installs the command, and
// builds and tests the service in billing in a module of its own.
package install
