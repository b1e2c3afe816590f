//go:build !linux

package docker

// RunIfHelper returns at once: allocations have network namespaces on Linux alone.
func RunIfHelper() {}
