package allocdir

import "golang.org/x/sys/unix"

// handleOnly opens a file of any kind, without the right to read it.
const handleOnly = unix.O_PATH
