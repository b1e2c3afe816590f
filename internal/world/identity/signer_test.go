package identity

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var task = messages.TaskRef{Alloc: "a1", Name: "t"}

// rig is a signer with a clock of its own, for one allocation of a dispatched job.
type rig struct {
	*Signer
	t     *testing.T
	now   time.Time
	alloc messages.AllocStatus
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	db := must(must(store.Inspect(filepath.Join(t.TempDir(), "state.db"))).Open())
	t.Cleanup(func() { db.Close() })
	r := &rig{t: t, now: time.Unix(1_000_000, 0)}
	r.alloc.ID, r.alloc.Group, r.alloc.Job = task.Alloc, "g", &messages.Job{
		Key: messages.JobKey{Namespace: "ns", ID: "web/dispatch-1"}, Parent: "web",
		Groups: []messages.Group{{Name: "g", Tasks: []messages.Task{{Name: "t", Vault: &messages.Vault{Role: "db"}}}}},
	}
	r.open(db)
	return r
}

func (r *rig) open(db *store.Store) {
	keys := &Keyring{Store: db, Tokens: must(tokens.Open(db, secret.New(nil))), RotateAfter: 10 * time.Hour, Now: func() time.Time { return r.now }}
	r.Signer = &Signer{Keyring: keys, Region: "eu", URL: "https://node", Allocs: func(id messages.AllocID) (messages.AllocStatus, bool) {
		return r.alloc, id == r.alloc.ID
	}}
}

func (r *rig) sign(audience string, ttl time.Duration) string {
	r.t.Helper()
	token, _, fault := r.Issue(r.t.Context(), Workload{Group: "g", Task: task}, messages.Identity{Name: "default", Audiences: []string{audience}, TTL: ttl})
	if !fault.OK() {
		r.t.Fatal(fault)
	}
	return token
}

// after restarts the agent some time later, and checks the states of the published keys.
func (r *rig) after(d time.Duration, want string) {
	r.t.Helper()
	r.now = r.now.Add(d)
	r.open(r.Store)
	var states []string
	for _, key := range must(r.List()) {
		states = append(states, string(key.State))
	}
	if got := strings.Join(states, " "); got != want {
		r.t.Fatalf("the keys are %q, want %q", got, want)
	}
}

func TestTokensHaveNomadsClaims(t *testing.T) {
	r := newRig(t)
	logins := Logins{Allocs: r.Allocs, Issuer: r.Issue, ConsulServices: true}
	r.now = time.Now().Truncate(time.Second)
	vault, _, _ := logins.VaultGrant(t.Context(), task)
	r.alloc.Job.Groups[0].LoginAudiences = map[string][]string{"/login": {"mesh"}}
	service, _ := logins.SignForConsul(t.Context(), task, messages.ConsulLogin{Identity: "login", Service: "${X}"}, "api")
	const common = "iss:https://node nomad_allocation_id:a1 nomad_job_id:web nomad_namespace:ns"
	for token, want := range map[string]string{
		r.sign("sts", 0): "map[aud:sts " + common + " nomad_task:t sub:eu:ns:web:g:t:default]",
		vault:            "map[aud:vault.io exp:600 " + common + " nomad_task:t sub:eu:ns:web:g:t:vault_default vault_role:db]",
		service:          "map[aud:mesh exp:600 " + common + " nomad_service:api sub:eu:ns:web:g:${X}:login]",
	} {
		var got map[string]any
		must(0, json.Unmarshal(must(base64.RawURLEncoding.DecodeString(strings.Split(token, ".")[1])), &got))
		now := float64(r.now.Unix())
		if got["iat"] != now || got["nbf"] != now || got["jti"] == nil {
			t.Errorf("the claims are %v", got)
		}
		if exp, ok := got["exp"].(float64); ok {
			got["exp"] = exp - now
		}
		for _, key := range []string{"iat", "nbf", "jti"} {
			delete(got, key)
		}
		if fmt.Sprint(got) != want {
			t.Errorf("got  %v\nwant %s", got, want)
		}
	}
	if token, fault := logins.SignForConsul(t.Context(), task, messages.ConsulLogin{Identity: messages.ConsulTaskIdentity}, ""); token != "" || !fault.OK() {
		t.Errorf("without an auth method, a task got %q, %v", token, fault)
	}
}

func TestOnlyTheValidIdentityOfALiveAllocationIsVerified(t *testing.T) {
	r := newRig(t)
	refused := func(token, why string) {
		t.Helper()
		if _, err := r.Verify(token); err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("got %v, want %q", err, why)
		}
	}
	token, other := r.sign(messages.DefaultAudience, time.Minute), r.sign("sts", 0)
	if got := must(r.Verify(token)); got != (Workload{Job: messages.JobKey{Namespace: "ns", ID: "web"}, Group: "g", Task: task}) {
		t.Errorf("the token stands for %+v", got)
	}
	refused("", "not a workload identity")
	refused(other, "audience")
	refused(token[:strings.LastIndexByte(token, '.')]+other[strings.LastIndexByte(other, '.'):], "no key of this node")
	r.alloc.State = messages.AllocComplete
	refused(token, "has ended")
	r.now = r.now.Add(time.Minute)
	refused(token, "has expired")
}

func TestAKeyIsReplacedByAgeAndPublishedWhileATokenNeedsIt(t *testing.T) {
	r := newRig(t)
	r.after(0, "")
	held := r.sign(messages.DefaultAudience, 0)
	must(0, r.Tokens.Identities.Put(tokens.Identity{Task: task, Name: "default", Token: held}))
	private := r.keys[0].Private

	r.after(6*time.Hour, "active")
	if keyID(r.sign("x", 0)) != keyID(held) {
		t.Error("the next key signs too early")
	}
	r.after(0, "active prepublished")
	r.after(4*time.Hour, "inactive active")
	if keyID(r.sign("x", 3*time.Hour)) == keyID(held) || bytes.Contains(must(r.Store.Get(store.Secrets, keyringRecord)), private) {
		t.Error("the replaced key still signs, or is still stored")
	}
	must(r.Rotate(time.Time{}))
	r.after(3*time.Hour, "inactive inactive active")
	r.after(2*keyGrace, "inactive active")
	must(r.Verify(held))
	must(0, r.Tokens.Identities.DeleteAllocs(func(messages.AllocID) bool { return true }))
	r.after(0, "active")
	r.after(-48*time.Hour, "active") // The clock is set back.
	last := r.sign("x", 0)

	if err := r.Remove(keyID(last), true); !errors.Is(err, ErrKeyInUse) {
		t.Errorf("removing the active key: %v", err)
	}
	must(r.Rotate(time.Time{}))
	if err := r.Remove(keyID(last), false); !errors.Is(err, ErrKeyInUse) || r.Disowns(last) {
		t.Errorf("removing without force: %v", err)
	}
	if must(0, r.Remove(keyID(last), true)); !r.Disowns(last) {
		t.Error("a removed key still counts")
	}
}

func TestNothingIsSignedWithAKeyThatIsNotStored(t *testing.T) {
	r := newRig(t)
	r.after(0, "")
	r.Store.Close()
	if token, _, fault := r.Issue(t.Context(), Workload{Task: task}, messages.Identity{}); token != "" || fault.Kind != effect.NodeTrouble {
		t.Errorf("got %q, %v", token, fault)
	}
}
