//go:build !linux

package testenv

import "testing"

// InNetns skips the test: only Linux has network namespaces.
func InNetns(t testing.TB) bool {
	t.Helper()
	Require(t, false, "Linux, for a network namespace")
	return false
}
