package store

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/uuid"

	"github.com/troupe/troupe/internal/sys/allocdir"
)

// identityFileName is the file beside the store that holds an identityFile.
const identityFileName = "node.json"

// identityFile is what a node needs to clean up after it has lost its store, or
// restored an older one. The id marks the node's objects in Consul, in Docker and on the bridge.
type identityFile struct {
	NodeID  uuid.UUID
	Records map[string][]byte `json:",omitempty"` // the mirrored ones
}

func identityPath(store string) string { return filepath.Join(filepath.Dir(store), identityFileName) }

// readIdentityFile returns no id if the file is missing or malformed.
func readIdentityFile(store string) (r identityFile, found bool) {
	text, err := os.ReadFile(identityPath(store))
	if err != nil || json.Unmarshal(text, &r) != nil || r.NodeID == uuid.Nil {
		return identityFile{}, false
	}
	return r, true
}

func (r identityFile) writes() (writes []Write) {
	for key, value := range r.Records {
		writes = append(writes, Write{Records, key, value})
	}
	return writes
}

func (s *Store) isMirrored(w Write) bool {
	return w.Bucket == Records && slices.Contains(s.mirrored, w.Key)
}

// saveIdentityFile brings the identity file up to date. Callers ignore its error, because a
// full disk must not stop a node from running its tasks, and the next Open tries again.
func (s *Store) saveIdentityFile() error {
	r := identityFile{NodeID: uuid.MustParse(s.identity.NodeID), Records: map[string][]byte{}}
	for _, key := range s.mirrored {
		value, err := s.Get(Records, key)
		if err != nil {
			return err
		}
		if value != nil {
			r.Records[key] = value
		}
	}
	text, err := json.Marshal(r)
	if kept, _ := os.ReadFile(identityPath(s.path)); err != nil || bytes.Equal(kept, text) {
		return err
	}
	return allocdir.WritePrivate(identityPath(s.path), text)
}
