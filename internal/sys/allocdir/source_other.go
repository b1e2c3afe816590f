//go:build !linux

package allocdir

import "syscall"

const handleOnly = syscall.O_RDONLY | syscall.O_NONBLOCK
