package client

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
)

// Backup returns a backup of the agent's node, as it is being made. The caller closes it.
func (c *Client) Backup(ctx context.Context, options troupe.BackupOptions) (io.ReadCloser, error) {
	response, err := c.open(ctx, http.MethodGet, api.PathBackup, url.Values{"data": {strconv.FormatBool(options.Data)}}, nil)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}
