// Package backup reads and writes the file that holds a copy of a node. It is a tar archive in gzip,
// whose length and CRC-32 cover all of it. Its entries come in this order:
//
//	backup.json      the Manifest
//	state            the store: its hash key, and then the entries
//	files/PATH       files of the data directory
//	data/ALLOC/PATH  an allocation's sticky data, as in a snapshot
//	error            only if the writer has failed: why
//
// An entry of the store is its bucket in one byte, and then its key and its value, each behind its length as a uvarint.
// The store's own file is not copied, as its free pages hold secrets that have been deleted.
package backup

import (
	"encoding/binary"
	"time"

	"github.com/troupe/troupe/internal/state/store"
)

// formatVersion is raised when an older Troupe would misread the file.
const formatVersion = 1

const (
	manifestEntry = "backup.json"
	stateEntry    = "state"
	filePrefix    = "files/"
	dataPrefix    = "data/"
	errorEntry    = "error"

	maxManifest = 1 << 20
	// maxState bounds the memory of a restore.
	maxState = 2<<30 - 1
)

// Manifest says what a backup holds.
type Manifest struct {
	// Format is the version of the file's format, and StateFormat that of the state in it.
	Format, StateFormat int
	// Version is that of the Troupe that made it.
	Version   string
	CreatedAt time.Time
	// NodeID is the id of the node that it was made of. A restored node gets another.
	NodeID string

	Jobs int
	// Sticky counts the allocations that have sticky data, and Data says whether the backup holds that.
	Sticky int
	Data   bool
	// HostVolumes names those that the jobs use. No backup holds them.
	HostVolumes []string `json:",omitempty"`
	// Unknown names the files of the data directory that are not Troupe's, and are left out.
	Unknown []string `json:",omitempty"`
}

// State is a copy of a store.
type State struct {
	HashKey [32]byte
	Entries []store.Write
}

func appendEntry(to []byte, e store.Write) []byte {
	to = append(binary.AppendUvarint(append(to, byte(e.Bucket)), uint64(len(e.Key))), e.Key...)
	return append(binary.AppendUvarint(to, uint64(len(e.Value))), e.Value...)
}

func decodeState(data []byte) (state State, ok bool) {
	ok = len(data) >= len(state.HashKey)
	data = data[copy(state.HashKey[:], data):]
	field := func() (field []byte) {
		size, n := binary.Uvarint(data)
		if ok = ok && n > 0 && size <= uint64(len(data)-n); ok {
			field, data = data[n:][:size], data[n:][size:]
		}
		return field
	}
	for ok && len(data) > 0 {
		bucket := store.Bucket(data[0])
		data = data[1:]
		state.Entries = append(state.Entries, store.Write{Bucket: bucket, Key: string(field()), Value: field()})
	}
	return state, ok
}
