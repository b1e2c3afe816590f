package allocdir

import (
	"errors"
	"io/fs"
	"os"
)

// longName is the length from which a cursor's directory gets a short name. An os.Root
// copies its parent's, which would make a descent take quadratic time.
const longName = 512

// cursor moves through a tree of any depth with one open directory. It reaches no
// directory but by entering it or by returning to it, whatever a task renames meanwhile.
type cursor struct {
	dir   *os.Root
	above []fs.FileInfo // the directories that it came through
}

// down takes over inner, which is an entry of the cursor's directory.
func (c *cursor) down(inner *os.Root) error {
	left, err := c.dir.Stat(".")
	if err != nil {
		inner.Close()
		return err
	}
	c.move(inner)
	if c.above = append(c.above, left); len(inner.Name()) < longName {
		return nil
	}
	here, err := inner.Stat(".")
	if err != nil {
		return err
	}
	return c.jump(".", here)
}

// up returns errSwapped if the directory has been moved to another.
func (c *cursor) up() error {
	parent := c.above[len(c.above)-1]
	c.above = c.above[:len(c.above)-1]
	return c.jump("..", parent)
}

func (c *cursor) jump(dots string, want fs.FileInfo) error {
	dir, err := reopen(c.dir, dots)
	if err != nil {
		return err
	}
	if found, err := dir.Stat("."); err != nil || !os.SameFile(found, want) {
		dir.Close()
		return errors.Join(errSwapped, err)
	}
	c.move(dir)
	return nil
}

func (c *cursor) move(to *os.Root) {
	c.close()
	c.dir = to
}

func (c *cursor) close() {
	if c.dir != nil {
		c.dir.Close()
	}
}
