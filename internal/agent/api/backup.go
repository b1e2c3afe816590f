package api

import (
	"net/http"
	"time"

	"github.com/troupe/troupe"
)

// backupStall is how long a backup waits for a client that takes no bytes, as it keeps a copy of the state on disk.
const backupStall = 10 * time.Minute

func writeBackup(c *call) error {
	options := troupe.BackupOptions{Data: c.boolParam("data", false)}
	if c.err != nil {
		return c.err
	}
	_, err := c.node.Backup(c.ctx, backupResponse{c}, options)
	return err
}

// backupResponse starts with its first byte, so that an earlier failure gets its own status.
type backupResponse struct{ *call }

func (b backupResponse) Write(data []byte) (int, error) {
	if !b.started {
		b.w.Header().Set("Cache-Control", "no-store")
		b.startResponse(http.StatusOK, "application/gzip")
	}
	_ = http.NewResponseController(b.w).SetWriteDeadline(time.Now().Add(backupStall)) // Not every writer has one.
	return (&stream{w: b.w}).Write(data)
}
