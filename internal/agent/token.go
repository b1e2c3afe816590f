package agent

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/troupe/troupe/internal/agent/config"
	"github.com/troupe/troupe/internal/sys/allocdir"
)

// loadToken returns the API's token, which lasts until its file is removed.
func loadToken(path string) (string, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		token := rand.Text()
		if err := allocdir.WritePrivate(path, []byte(token)); err != nil {
			return "", fmt.Errorf("cannot save the API's token: %w", err)
		}
		return token, nil
	}
	if err == nil && info.Mode().Perm()&0o077 != 0 {
		return "", fmt.Errorf("the API's token %s has mode %04o, so others may know it; remove the file to get a new token, or give it mode 0600", path, info.Mode().Perm())
	}
	token, err := config.ReadToken(path)
	if err != nil {
		return "", fmt.Errorf("the API's token: %w; remove the file to get a new one", err)
	}
	return token, nil
}
