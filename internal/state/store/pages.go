package store

import (
	"encoding/binary"
	"io"

	"go.etcd.io/bbolt"
)

// pageCheck verifies that each page of a file is either free or used exactly once.
// bbolt's own Check cannot be used on a file that may be damaged: it loops forever on
// some, and faults on a goroutine of its own, where the fault cannot be recovered.
type pageCheck struct {
	tx   *bbolt.Tx
	file io.ReaderAt
	size int // Of a page.
	used map[int]bool
}

func checkPages(tx *bbolt.Tx, file io.ReaderAt) error {
	c := pageCheck{tx: tx, file: file, size: tx.DB().Info().PageSize, used: map[int]bool{}}
	if err := c.tree(int(tx.Cursor().Bucket().RootPage())); err != nil {
		return err
	}
	err := tx.ForEach(func(_ []byte, b *bbolt.Bucket) error {
		if b.RootPage() == 0 { // A small bucket is stored inline, in its parent's page.
			return nil
		}
		return c.tree(int(b.RootPage()))
	})
	if err != nil {
		return err
	}

	const metaPages = 2
	pages, sawFreelist := int(tx.Size())/c.size, false
	for id := metaPages; id < pages; id++ {
		page, _ := tx.Page(id)
		if c.used[id] || page.Type == "free" {
			continue
		}
		if page.Type != "freelist" || sawFreelist {
			return damaged("page %d is neither used nor free", id)
		}
		sawFreelist = true
		if err := c.claim(id, page.OverflowCount); err != nil {
			return err
		}
	}
	if metaPages+len(c.used)+tx.DB().Stats().FreePageN != pages {
		return damaged("its list of free pages is wrong")
	}
	return nil
}

// claim marks a page, and those that it overflows into, as used.
func (c *pageCheck) claim(id, overflow int) error {
	var own [8]byte // A page begins with its id, and that is what bbolt later frees.
	if _, err := c.file.ReadAt(own[:], int64(id*c.size)); err != nil || binary.NativeEndian.Uint64(own[:]) != uint64(id) {
		return damaged("page %d is out of place", id)
	}
	for next := id; next <= id+overflow; next++ {
		if page, _ := c.tx.Page(next); page == nil || page.Type == "free" || c.used[next] {
			return damaged("page %d overlaps another", id)
		}
		c.used[next] = true
	}
	return nil
}

// tree claims a page and all below it.
func (c *pageCheck) tree(id int) error {
	page, _ := c.tx.Page(id)
	if page == nil || page.Type != "leaf" && page.Type != "branch" {
		return damaged("page %d is missing", id)
	}
	if err := c.claim(id, page.OverflowCount); err != nil || page.Type == "leaf" {
		return err
	}
	// After its header, a branch has an element for each child: the offset
	// and length of a key, and a page id.
	const headerSize, elementSize = 16, 16
	var element [elementSize]byte
	for i := range page.Count {
		offset := headerSize + i*elementSize
		if _, err := c.file.ReadAt(element[:], int64(id*c.size+offset)); err != nil {
			return damaged("page %d: %v", id, err)
		}
		keyOffset, keyLength := int(binary.NativeEndian.Uint32(element[0:])), int(binary.NativeEndian.Uint32(element[4:]))
		if keyLength == 0 || offset+keyOffset+keyLength > (1+page.OverflowCount)*c.size {
			return damaged("page %d has a bad key", id)
		}
		if err := c.tree(int(binary.NativeEndian.Uint64(element[8:]))); err != nil {
			return err
		}
	}
	return nil
}
