//go:build !linux

package allocdir

import (
	"io/fs"
	"os"
)

func (Task) mountSecrets(*os.Root, int, fs.FileMode, Owner) {}

func unmount(string) {}

// secretsMount is always nil here, as secrets/ is a plain directory.
type secretsMount struct{}

func (Task) secretsMount(dirEntry) *secretsMount     { return nil }
func (*secretsMount) makeRoom(dirEntry, int64) error { return nil }
func (*secretsMount) shrink()                        {}
func (*secretsMount) close()                         {}
