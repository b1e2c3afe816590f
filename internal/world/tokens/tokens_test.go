package tokens

import (
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

type fields = map[string]any

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestNoTableGetsIntoABackup(t *testing.T) {
	db := must(must(store.Inspect(filepath.Join(t.TempDir(), "state.db"))).Open())
	defer db.Close()
	for field, table := range reflect.ValueOf(must(Open(db, secret.New(nil)))).Elem().Fields() {
		if key := table.FieldByName("prefix").String() + "alloc/task"; !IsKey(key) {
			t.Errorf("IsKey does not know %s, of the table %s", key, field.Name)
		}
	}
}

func TestTheRecordsOfAnEarlierReleaseAreMigratedAndRead(t *testing.T) {
	db := must(must(store.Inspect(filepath.Join(t.TempDir(), "state.db"))).Open())
	defer db.Close()
	replacing, first := messages.TaskRef{Alloc: "a1", Name: "replacing"}, messages.TaskRef{Alloc: "a1", Name: "first"}
	must(0, db.Apply([]store.Write{
		{Bucket: store.Secrets, Key: "consul-identity/a1/first",
			Value: []byte(`{"Task":{"Alloc":"a1","Name":"first"},"Service":"web","Accessor":"accessor","Secret":"consul-token"}`)},
		{Bucket: store.Secrets, Key: "vault/token/a1/first", Value: codec.Marshal(fields{"Task": first, "Attempt": "one"})},
		{Bucket: store.Secrets, Key: "vault/token/a1/replacing", Value: codec.Marshal(fields{
			"Task": replacing, "Rev": "rev", "Login": fields{"Token": "vault-token", "Namespace": "team"}, "Accessor": "accessor",
			"Lease": fields{"Ends": 7, "Granted": time.Hour, "Renewable": true, "ID": "", "Token": "", "Issued": false},
			"Env":   true, "Supplied": true, "Previous": "older", "Attempt": "two",
		})},
	}))

	attempts := map[string]fields{}
	for _, record := range must(MigrateVaultAttempts(db)) {
		var attempt fields
		must(0, codec.Unmarshal(must(db.Get(store.Records, record.Key)), &attempt))
		attempts[record.Key] = attempt
	}
	if want := (map[string]fields{
		"node/vault#attempt/a1/first": {"ID": "one", "Namespace": ""}, "node/vault#attempt/a1/replacing": {"ID": "two", "Namespace": "team"},
	}); !reflect.DeepEqual(attempts, want) {
		t.Errorf("the attempts are %v", attempts)
	}
	if again := must(MigrateVaultAttempts(db)); again != nil {
		t.Errorf("a second run adds %v", again)
	}

	secrets := secret.New(nil)
	s := must(Open(db, secrets))
	want := Vault{
		Task: replacing, Rev: effect.Rev("rev"), Login: Login{"vault-token", "team"}, Accessor: "accessor",
		Lease: Lease{7, time.Hour, true}, Env: true, Supplied: true, Previous: "older",
	}
	if got, _ := s.Vault.Get(replacing); !codec.Equal(got, want) {
		t.Errorf("the Vault token is %+v", got)
	}
	if got, ok := s.Vault.Get(first); ok {
		t.Errorf("an attempt has become the token %+v", got)
	}
	if got, _ := s.Consul.Get(first); got != (Consul{first, "web", "accessor", "consul-token", Created}) {
		t.Errorf("the Consul token is %+v", got)
	}

	// A token is redacted for as long as it is held.
	want.Login.Token = "next-token"
	const text = "vault-token next-token consul-token"
	before := secrets.Redact(text)
	must(0, s.Vault.Put(want))
	must(0, s.Consul.Delete(first))
	if after := secrets.Redact(text); before != "[redacted] next-token [redacted]" || after != "vault-token [redacted] consul-token" {
		t.Errorf("%q became %q", before, after)
	}
}
