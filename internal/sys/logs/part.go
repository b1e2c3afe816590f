package logs

import (
	"bytes"
	"os"
	"slices"
	"time"
)

// longestLine is how far the start of a line is looked for.
const longestLine = 1 << 20

// listing is a log's files at one moment, oldest first. There is at least one.
type listing struct {
	log   Log
	dir   *os.Root
	files []listed
}

type listed struct {
	index    int
	size     int64
	modified time.Time
}

func (l Log) list(dir *os.Root, indexes []int) listing {
	files := make([]listed, len(indexes))
	for i, index := range indexes {
		files[i].index = index
		if info, err := dir.Lstat(l.name(index)); err == nil {
			files[i].size, files[i].modified = info.Size(), info.ModTime()
		}
	}
	return listing{l, dir, files}
}

// part is a stretch of a log.
type part struct {
	start, end Position
	// inexact says that it may begin with more than was asked for.
	inexact bool
}

// choose finds the part that the options ask for. The index is read after the listing, so it has the marks of all that is listed.
func (l listing) choose(opts Options) part {
	last := l.files[len(l.files)-1]
	p := part{start: Position{File: l.files[0].index}, end: Position{last.index, last.size}}
	var marks []mark
	if opts.Run != 0 || !opts.Since.IsZero() {
		marks = l.log.marks()
	}
	if opts.Run != 0 {
		p = p.ofRun(marks, opts.Run)
	}
	if !opts.Since.IsZero() {
		start, exact := l.since(marks, opts.Since)
		if p.inexact = p.inexact || !exact; !start.Before(p.end) && opts.Follow == nil {
			p.start = p.end
		} else if p.start.Before(start) {
			p.start = l.afterNewline(part{start: l.back(part{start: p.start, end: start}, longestLine), end: start}, 1)
		}
	}
	p.inexact = p.inexact && p.start.Before(p.end)
	if offset := max(opts.Offset, 0); opts.FromEnd {
		p.start = l.back(p, offset)
	} else {
		p.start = l.forward(p, offset)
	}
	if opts.Lines > 0 { // A newline at the very end starts no line.
		p.start = l.afterNewline(part{start: p.start, end: l.back(p, 1)}, opts.Lines)
	}
	return p
}

// ofRun narrows a part to the output of one run. Output whose run is unknown is included if it may be that run's.
func (p part) ofRun(marks []mark, run int) part {
	end := len(marks)
	for ; end > 0 && marks[end-1].run > run; end-- {
		p.end = earlier(p.end, marks[end-1].Position)
	}
	first := end
	for first > 0 && (marks[first-1].run == run || marks[first-1].run == 0) {
		first--
	}
	switch own := slices.IndexFunc(marks[first:end], func(m mark) bool { return m.run == run }); {
	case own >= 0:
		p.start = later(p.start, marks[first+own].Position)
	case first == 0:
		p.inexact = true
	case first < end:
		p.start, p.inexact = later(p.start, marks[first].Position), true
	default: // It wrote nothing.
		p.start = p.end
	}
	p.start = earlier(p.start, p.end)
	return p
}

// since returns the last position before which all output is known to be older than a time, and whether what follows it is not.
func (l listing) since(marks []mark, since time.Time) (start Position, exact bool) {
	newer := slices.IndexFunc(l.files, func(f listed) bool { return f.size > 0 && !f.modified.Before(since) })
	if newer < 0 {
		last := l.files[len(l.files)-1]
		return Position{last.index, last.size}, true
	}
	start = Position{File: l.files[newer].index}
	for _, m := range marks {
		if start.Before(m.Position) && !m.before.Before(since) {
			break
		}
		start, exact = later(start, m.Position), since.Sub(m.after) < 2*markEvery
	}
	return start, exact
}

// span returns the offsets between which a file is within the part.
func (p part) span(f listed) (from, to int64) {
	within := func(at Position) int64 {
		return later(earlier(at, Position{f.index, f.size}), Position{File: f.index}).Offset
	}
	return within(p.start), within(p.end)
}

// forward returns the position n bytes after a part's start, or else its end.
func (l listing) forward(p part, n int64) Position {
	for _, f := range l.files {
		from, to := p.span(f)
		if f.index >= p.start.File && n <= to-from {
			return Position{f.index, from + n}
		}
		n -= to - from
	}
	return p.end
}

// back returns the position n bytes before a part's end, or else its start.
func (l listing) back(p part, n int64) Position {
	for _, f := range slices.Backward(l.files) {
		from, to := p.span(f)
		if f.index <= p.end.File && n <= to-from {
			return Position{f.index, to - n}
		}
		n -= to - from
	}
	return p.start
}

// afterNewline returns the position after the nth newline from a part's end, or else its start.
func (l listing) afterNewline(p part, n int) Position {
	buf := make([]byte, 16<<10)
	for _, f := range slices.Backward(l.files) {
		from, to := p.span(f)
		if from >= to {
			continue
		}
		file, err := l.log.Alloc.OpenPublic(l.dir, l.log.name(f.index))
		for ; err == nil && to > from; to -= int64(len(buf)) {
			offset := max(to-int64(len(buf)), from)
			read, _ := file.ReadAt(buf[:to-offset], offset) // The reader meets any error again.
			for i := bytes.LastIndexByte(buf[:read], '\n'); i >= 0; i = bytes.LastIndexByte(buf[:i], '\n') {
				if n--; n == 0 {
					file.Close()
					return Position{f.index, offset + int64(i) + 1}
				}
			}
		}
		file.Close() // A nil file is harmless.
	}
	return p.start
}

func earlier(p, q Position) Position {
	if q.Before(p) {
		return q
	}
	return p
}

func later(p, q Position) Position {
	if p.Before(q) {
		return q
	}
	return p
}
