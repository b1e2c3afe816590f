package logs

import (
	"encoding/binary"
	"hash/crc32"
	"os"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/sys/allocdir"
)

// A log's index says when, and by which run, its bytes were written. It is a row of marks in a file at
// the top of the allocation, out of the tasks' sight. It is not synced, and a log works without it.
const (
	indexPrefix = allocdir.ReservedPrefix + "index1-" // the digit is the format's version
	markSize    = 40
	// markEvery is how long output goes on under one mark.
	markEvery = time.Second
	maxMarks  = 1 << 15
)

// mark is written ahead of the output at its position. Its times bound the output on both sides,
// so they stay true when other marks are dropped or lost.
type mark struct {
	Position
	before time.Time // the output before it was written by then
	after  time.Time // the output after it was written from then on
	run    int       // of the output up to the next mark; 0 if it is unknown
}

func (m mark) appendTo(data []byte) []byte {
	start := len(data)
	for _, field := range []int64{int64(m.File), m.Offset, m.before.UnixNano(), m.after.UnixNano()} {
		data = binary.BigEndian.AppendUint64(data, uint64(field))
	}
	data = binary.BigEndian.AppendUint32(data, uint32(m.run))
	return binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data[start:]))
}

// readMarks returns the undamaged marks from an offset on.
func readMarks(index *os.File, from, size int64) []mark {
	data := make([]byte, min(size-from, maxMarks*markSize))
	n, _ := index.ReadAt(data, from) // What cannot be read counts as damaged.
	marks := make([]mark, 0, n/markSize)
	for record := range slices.Chunk(data[:n-n%markSize], markSize) {
		field := func(i int) int64 { return int64(binary.BigEndian.Uint64(record[8*i:])) }
		if crc32.ChecksumIEEE(record[:36]) == binary.BigEndian.Uint32(record[36:]) {
			marks = append(marks, mark{Position{int(field(0)), field(1)}, time.Unix(0, field(2)), time.Unix(0, field(3)), int(binary.BigEndian.Uint32(record[32:]))})
		}
	}
	return marks
}

func (l Log) indexName() string { return indexPrefix + l.Task + "." + string(l.Stream) }

// marks returns the log's index, in order. It is empty if there is none.
func (l Log) marks() []mark {
	top, err := l.Alloc.OpenTop()
	if err != nil {
		return nil
	}
	defer top.Close()
	index, info, err := allocdir.OpenRegular(top, l.indexName(), os.O_RDONLY)
	if err != nil {
		return nil
	}
	defer index.Close()
	return readMarks(index, 0, info.Size())
}
