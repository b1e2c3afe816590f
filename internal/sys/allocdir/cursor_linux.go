package allocdir

import (
	"fmt"
	"os"
)

// reopen opens "." or ".." of a directory, however long its path is.
func reopen(dir *os.Root, dots string) (*os.Root, error) {
	f, err := openSelf(dir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return os.OpenRoot(fmt.Sprintf("/proc/self/fd/%d/%s", f.Fd(), dots))
}
