//go:build !linux

package allocdir

import (
	"io/fs"
	"os"
)

func mountSecrets(_, _ *os.Root, _ int, _ fs.FileMode, _ Owner) {}

func unmount(string) {}
