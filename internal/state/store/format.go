package store

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/google/uuid"
	"go.etcd.io/bbolt"
)

// formatVersion is raised when an older Troupe would misread the file.
const formatVersion = 1

// The header bucket holds the store's own metadata. Apply cannot write to it.
var (
	headerBucket = []byte("header")
	versionKey   = []byte("version")
	checksumKey  = []byte("checksum")
	identityKey  = []byte("identity") // A UUID, then the hash key.
)

const (
	headerKeys   = 3
	identitySize = len(uuid.UUID{}) + len(Identity{}.HashKey)
)

// digest is one entry's contribution to the store's checksum. bbolt checksums only
// its two meta pages, so the store keeps the sum of all digests: it is cheap to
// update, and it detects a lost entry as well as a changed one.
func digest(b Bucket, key, value []byte) uint64 {
	if value == nil {
		return 0
	}
	sum := crc32.Update(uint32(b), crc32.IEEETable, key)
	return 1<<32 | uint64(crc32.Update(sum, crc32.IEEETable, value))
}

func putNumber(header *bbolt.Bucket, key []byte, n uint64) error {
	return header.Put(key, binary.BigEndian.AppendUint64(nil, n))
}

// initialise lays out a new store.
func initialise(tx *bbolt.Tx, id uuid.UUID, key [32]byte, writes []Write) error {
	for b := Records; b.valid(); b++ {
		if _, err := tx.CreateBucket([]byte(b.String())); err != nil {
			return err
		}
	}
	header, err := tx.CreateBucket(headerBucket)
	if err != nil {
		return err
	}
	identity := slices.Concat(id[:], key[:])
	if err := header.Put(identityKey, identity); err != nil {
		return err
	}
	if err := putNumber(header, versionKey, formatVersion); err != nil {
		return err
	}
	if err := putNumber(header, checksumKey, digest(0, identityKey, identity)); err != nil {
		return err
	}
	return apply(tx, writes)
}

// apply makes the writes and updates the checksum.
func apply(tx *bbolt.Tx, writes []Write) error {
	header := tx.Bucket(headerBucket)
	sum := binary.BigEndian.Uint64(header.Get(checksumKey))
	for _, w := range writes {
		bucket, key := w.Bucket.in(tx), []byte(w.Key)
		sum += digest(w.Bucket, key, w.Value) - digest(w.Bucket, key, bucket.Get(key))
		var err error
		if w.Value == nil {
			err = bucket.Delete(key)
		} else {
			err = bucket.Put(key, w.Value)
		}
		if err != nil {
			return err
		}
	}
	return putNumber(header, checksumKey, sum)
}

// verify checks every entry against the checksum, and returns the node's identity.
func verify(tx *bbolt.Tx) (Identity, error) {
	header := tx.Bucket(headerBucket)
	if header == nil || len(header.Get(versionKey)) != 8 {
		return Identity{}, damaged("it has no format version")
	}
	switch version := binary.BigEndian.Uint64(header.Get(versionKey)); {
	case version > formatVersion:
		return Identity{}, fmt.Errorf("%w (its format is %d, and this version reads %d); upgrade Troupe, or use another data directory",
			ErrNewerFormat, version, formatVersion)
	case version < formatVersion:
		return Identity{}, damaged("there is no format %d", version)
	}
	identity, checksum := header.Get(identityKey), header.Get(checksumKey)
	if len(identity) != identitySize || len(checksum) != 8 || header.Stats().KeyN != headerKeys {
		return Identity{}, damaged("its header is malformed")
	}

	sum := digest(0, identityKey, identity)
	for b := Records; b.valid(); b++ {
		bucket := b.in(tx)
		if bucket == nil {
			return Identity{}, damaged("it has no %s", b)
		}
		var previous []byte
		cursor := bucket.Cursor()
		for key, value := cursor.First(); key != nil; key, value = cursor.Next() {
			if bytes.Compare(previous, key) >= 0 || bucket.Get(key) == nil {
				return Identity{}, damaged("its %s are out of order", b)
			}
			sum += digest(b, key, value)
			previous = key
		}
	}
	if sum != binary.BigEndian.Uint64(checksum) {
		return Identity{}, damaged("its contents do not match their checksum")
	}
	id := uuid.UUID(identity)
	return Identity{NodeID: id.String(), HashKey: [32]byte(identity[len(id):])}, nil
}
