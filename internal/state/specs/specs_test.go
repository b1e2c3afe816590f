package specs

import (
	"path/filepath"
	"testing"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const password = "correct horse"

var (
	key    = []byte("key")
	handle = secret.New(key).Seal(password)
)

type rig struct {
	*Store
	t *testing.T
}

func newRig(t *testing.T) rig {
	found, err := store.Inspect(filepath.Join(t.TempDir(), "state.db"))
	if err != nil {
		t.Fatal(err)
	}
	db, err := found.Open()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	return rig{&Store{store: db}, t}.reopen()
}

func (r rig) reopen() rig {
	values, err := r.store.Load(store.Records)
	if err != nil {
		r.t.Fatal(err)
	}
	var records []effect.Record
	for key, value := range values {
		records = append(records, effect.Record{Key: key, Value: value})
	}
	specs, err := Open(r.store, secret.New(key), records)
	if err != nil {
		r.t.Fatal(err)
	}
	return rig{specs, r.t}
}

func (r rig) stage(id messages.SpecID) func(effect.Fault) {
	return r.Stage(id, []byte("source of "+id), map[messages.Secret]string{handle: password})
}

func (r rig) commit(records ...effect.Record) {
	if err := r.Commit(records); err != nil {
		r.t.Fatal(err)
	}
}

func put(id messages.SpecID) effect.Record {
	return effect.Record{Key: loop.SpecKey(id), Value: []byte("${secret.unclosed ${secret.other} " + handle + " " + handle + " ${secret.")}
}

func drop(id messages.SpecID) effect.Record { return effect.Record{Key: loop.SpecKey(id)} }

// want checks this process, and the one that would follow a crash now.
func (r rig) want(held bool) {
	r.t.Helper()
	for name, r := range map[string]rig{"now": r, "after a restart": r.reopen()} {
		if got := r.secrets.Reveal(string(handle)) == password; got != held {
			r.t.Errorf("%s, the credential is held: %v; want %v", name, got, held)
		}
	}
}

func TestACredentialStaysWhileAnySpecMentionsIt(t *testing.T) {
	r := newRig(t)
	settled := r.stage("parent")
	r.commit(put("parent"))
	settled(effect.Fault{})
	r.commit(put("child"))
	r = r.reopen()
	if source, _ := r.Source("parent"); string(source) != "source of parent" {
		t.Errorf("source: %q", source)
	}
	r.commit(drop("parent"))
	r.want(true)
	r.commit(drop("child"))
	r.want(false)
	if source, _ := r.Source("parent"); source != nil {
		t.Errorf("the source is left: %q", source)
	}
}

func TestADropCannotTakeWhatANewSubmissionNeeds(t *testing.T) {
	r := newRig(t)
	first := r.stage("a")
	r.commit(put("a"))
	first(effect.Fault{})

	second := r.stage("a")
	r.commit(drop("a"))
	r.commit(put("a"))
	second(effect.Fault{})
	r.want(true)
	if source, _ := r.Source("a"); source == nil {
		t.Error("the source is lost")
	}
}

func TestARefusedJobLeavesNothing(t *testing.T) {
	r := newRig(t)
	r.stage("a")(effect.Fault{Kind: effect.Busy})
	r.want(false)
	if len(r.staged) != 0 {
		t.Error("the offer is left")
	}
}

func TestAJobThatReachesTheDiskLateStillBringsItsCredentials(t *testing.T) {
	r := newRig(t)
	r.stage("a")(effect.Fault{Kind: effect.Failed, Text: "disk full"})
	r.commit(put("a"))
	r.want(true)
}

func TestACommitThatFailsKeepsNoCredential(t *testing.T) {
	r := newRig(t)
	settled := r.stage("a")
	if err := r.Commit([]effect.Record{put("a"), {Key: "", Value: []byte("refused")}}); err == nil {
		t.Fatal("the store took an empty key")
	}
	settled(effect.Fault{Kind: effect.Busy})
	r.want(false)
}
