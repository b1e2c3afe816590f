package store

import (
	"github.com/google/uuid"
	"go.etcd.io/bbolt"
)

// Format is the version of what the store holds.
func Format() int { return formatVersion }

// Visit calls visit for every entry, as they all were at one moment, once they have matched the checksum. An entry's
// bytes are valid only during its call. A commit may have to wait for Visit, so visit must wait for no other process.
func (s *Store) Visit(visit func(Write)) (Identity, error) {
	identity, err := visitAll(s.db, visit)
	return identity, wrapError("read", s.path, err)
}

// Visit is [Store.Visit] for a file that no node has open.
func (i *Inspection) Visit(visit func(Write)) (identity Identity, err error) {
	if i.Damage != nil {
		return identity, wrapError("read", i.path, i.Damage)
	}
	db, _, err := openBolt(i.path, true)
	if err == nil {
		defer db.Close()
		identity, err = visitAll(db, visit)
	}
	return identity, wrapError("read", i.path, err)
}

func visitAll(db *bbolt.DB, visit func(Write)) (identity Identity, err error) {
	err = catchFaults(func() error {
		return db.View(func(tx *bbolt.Tx) (err error) {
			identity, err = verify(tx)
			for b := Records; b.valid() && err == nil; b++ {
				err = b.in(tx).ForEach(func(key, value []byte) error {
					visit(Write{b, string(key), value})
					return nil
				})
			}
			return err
		})
	})
	return identity, err
}

// Create makes the store of a new node, from the entries and the hash key of another's.
func (i *Inspection) Create(hashKey [32]byte, entries []Write) error {
	for _, w := range entries {
		if err := w.check(); err != nil {
			return wrapError("make", i.path, err)
		}
	}
	return wrapError("make", i.path, create(i.path, uuid.New(), hashKey, entries))
}
