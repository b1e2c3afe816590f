package docker

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/troupe/troupe/internal/sys/allocdir"
)

// readState decodes one of the driver's own files.
func (d *Driver) readState(name string, value any) error {
	path := filepath.Join(d.config.StateDir, name)
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, value); err != nil {
		return fmt.Errorf("%s is damaged: %w; restore it or delete it", path, err)
	}
	return nil
}

func (d *Driver) writeState(name string, value any) error {
	text, err := json.Marshal(value)
	if err == nil {
		err = os.MkdirAll(d.config.StateDir, 0o700)
	}
	if err != nil {
		return err
	}
	return allocdir.WritePrivate(filepath.Join(d.config.StateDir, name), text)
}
