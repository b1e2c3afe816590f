package host

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/troupe/troupe/internal/sys/allocdir"
)

// loadState leaves value as it is if the file is missing or damaged.
func loadState[T any](dir, name string, value *T) {
	saved, _ := os.ReadFile(filepath.Join(dir, name))
	_ = json.Unmarshal(saved, value)
}

// saveState replaces a file in one step. The caller keeps other writers out.
func saveState[T any](dir, name string, value T) error {
	saved, err := json.Marshal(value)
	if err := errors.Join(err, os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	return allocdir.WritePrivate(filepath.Join(dir, name), saved)
}
