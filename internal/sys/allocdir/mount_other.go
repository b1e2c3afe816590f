//go:build !linux

package allocdir

import (
	"io/fs"
	"os"
)

func mountSecrets(_, _ *os.Root, _ int, _ fs.FileMode, _ Owner) {}

func unmount(string) {}

// secretsMount is always nil here, as secrets/ is a plain directory.
type secretsMount struct{}

func (Task) secretsMount(dirEntry) *secretsMount     { return nil }
func (*secretsMount) makeRoom(dirEntry, int64) error { return nil }
func (*secretsMount) shrink()                        {}
func (*secretsMount) close()                         {}
