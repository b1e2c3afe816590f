package host

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
)

// loadState leaves value as it is if the file is missing or damaged.
func loadState[T any](dir, name string, value *T) {
	saved, _ := os.ReadFile(filepath.Join(dir, name))
	_ = json.Unmarshal(saved, value)
}

// saveState replaces a file in one step. The caller keeps other writers out.
func saveState[T any](dir, name string, value T) error {
	saved, err := json.Marshal(value)
	path := filepath.Join(dir, name)
	if err := errors.Join(err, os.MkdirAll(dir, 0o700), os.WriteFile(path+".new", saved, 0o600)); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
