package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/uuid"

	"github.com/troupe/troupe/internal/sys/allocdir"
)

// remnantFile is beside the store, and makes up for one that is new or older.
const remnantFile = "node.json"

// remnant is what a node that has lost its store needs to remove what it has left
// elsewhere. Its id marks what is its own in Consul, in Docker and on the bridge.
type remnant struct {
	NodeID  uuid.UUID
	Records map[string][]byte `json:",omitempty"` // the lasting ones
}

func remnantPath(store string) string { return filepath.Join(filepath.Dir(store), remnantFile) }

// readRemnant gives a new id in place of a file that is missing or malformed.
func readRemnant(store string) (r remnant, found bool) {
	text, err := os.ReadFile(remnantPath(store))
	if err != nil || json.Unmarshal(text, &r) != nil || r.NodeID == uuid.Nil {
		return remnant{NodeID: uuid.New()}, false
	}
	return r, true
}

func (r remnant) writes() (writes []Write) {
	for key, value := range r.Records {
		writes = append(writes, Write{Records, key, value})
	}
	return writes
}

func (s *Store) lasts(w Write) bool { return w.Bucket == Records && slices.Contains(s.lasting, w.Key) }

// keepRemnant brings the file up to date. Callers go on if it fails, since a full disk
// must not keep a node from its tasks, and the next Open tries again.
func (s *Store) keepRemnant() error {
	r := remnant{NodeID: uuid.MustParse(s.identity.NodeID), Records: map[string][]byte{}}
	for _, key := range s.lasting {
		value, err := s.Get(Records, key)
		if err != nil {
			return err
		}
		if value != nil {
			r.Records[key] = value
		}
	}
	text, err := json.Marshal(r)
	if kept, _ := os.ReadFile(remnantPath(s.path)); err != nil || bytes.Equal(kept, text) {
		return err
	}
	draft, err := os.OpenFile(remnantPath(s.path)+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fileMode)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(text)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return allocdir.SyncedRename(draft.Name(), remnantPath(s.path))
}
