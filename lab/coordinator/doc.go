// Package coordinator tests the minibroker's group coordinator with clients and
// tools that we did not write.
package coordinator
