package ui

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"

	"github.com/troupe/troupe"
)

const (
	// logWindow is the most that one request reads, so a task that writes without pause costs no more than another.
	logWindow = 64 << 10
	// cursorHeader says where an answer ends, as OFFSET:FILE. The next request gives it as after.
	cursorHeader = "X-Troupe-Cursor"
	gapNotice    = "\n[… some output is left out here; `runtime logs` has all of it …]\n"
)

// readLog answers with what a log has gained since a cursor, as far as that is within its last logWindow bytes.
func readLog(c *call) error {
	var file string
	var end int64
	log, err := c.node.Logs(c.ctx, c.taskRef(), troupe.LogOptions{
		Stderr: c.query.Get("log") == "stderr", FromEnd: true, Offset: logWindow,
		Position: func(name string, offset int64) { file, end = url.QueryEscape(name), offset },
	})
	if err != nil {
		return err
	}
	defer log.Close()
	after := c.query.Get("after")
	number, seenFile, _ := strings.Cut(after, ":")
	seen, _ := strconv.ParseInt(number, 10, 64) // A cursor that is not ours is found nowhere.

	window, filled, from := make([]byte, logWindow), 0, -1
	for filled < len(window) && err == nil {
		var n int
		n, err = log.Read(window[filled:])
		if filled += n; n > 0 && file == seenFile && end-int64(n) <= seen && seen <= end {
			from = filled - int(end-seen)
		}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	text, cursor := window[max(from, 0):filled], after
	if filled > 0 {
		cursor = fmt.Sprint(end, ":", file)
	}
	if _, lines, _ := bytes.Cut(text, []byte("\n")); from < 0 && filled == logWindow && len(lines) > 0 {
		text = lines // The window begins within a line.
	}
	if from < 0 && filled > 0 && (after != "" || filled == logWindow) {
		text = append([]byte(gapNotice), text...)
	}
	c.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	c.w.Header().Set(cursorHeader, cursor)
	_, _ = c.w.Write(text)
	return nil
}
