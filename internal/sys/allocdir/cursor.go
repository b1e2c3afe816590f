package allocdir

import (
	"errors"
	"io/fs"
	"os"
)

// longName is the name length from which a cursor reopens its directory under a short name.
// An os.Root copies its parent's name, which would make a deep descent take quadratic time.
const longName = 512

// cursor moves through a tree of any depth with one open directory. It only enters a child
// or returns to the parent that it came from, whatever a task renames meanwhile.
type cursor struct {
	dir   *os.Root
	above []fs.FileInfo // the directories that it came through
}

// down moves to inner, a child of the cursor's directory, and takes ownership of it.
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
	return c.reopenAs(".", here)
}

// up moves to the parent. It returns errSwapped if the directory has been moved to another parent.
func (c *cursor) up() error {
	parent := c.above[len(c.above)-1]
	c.above = c.above[:len(c.above)-1]
	return c.reopenAs("..", parent)
}

func (c *cursor) reopenAs(dots string, want fs.FileInfo) error {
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
