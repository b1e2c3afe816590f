package tokens

import (
	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// MigrateVaultAttempts upgrades the store of an earlier release, which noted an unfinished
// creation of a Vault token in the token's record. It moves each such note to the Vault
// actor's records, and returns the records that it has added.
func MigrateVaultAttempts(db *store.Store) (added []effect.Record, err error) {
	type oldToken struct {
		Vault
		Attempt string
	}
	stored, err := store.LoadSecrets[oldToken](db, vaultPrefix, codec.Unmarshal)
	if err != nil {
		return nil, err
	}
	var writes []store.Write
	for task, old := range stored {
		if old.Attempt == "" {
			continue
		}
		token := store.Write{Bucket: store.Secrets, Key: vaultPrefix + task}
		if old.Rev != "" {
			token.Value = old.encode()
		}
		attempt := effect.Record{Key: string(peer.VaultAddr) + "#attempt/" + task, Value: codec.Marshal(struct{ ID, Namespace string }{old.Attempt, old.Login.Namespace})}
		added, writes = append(added, attempt), append(writes, token, store.Write{Bucket: store.Records, Key: attempt.Key, Value: attempt.Value})
	}
	return added, db.Apply(writes)
}
