package template

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/world/consul"
	"github.com/troupe/troupe/internal/world/vault"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// inFrontOf returns the URL of a proxy that answers itself where refuse gives a status.
func inFrontOf(t *testing.T, server string, refuse func(*http.Request) (status int, text string)) string {
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(server)))
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status, text := refuse(r); status != 0 {
			http.Error(w, text, status)
		} else {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(front.Close)
	return front.URL
}

// The proxy stands in for Consul 1.21.5, which refuses some names of keys with status 500.
func TestAKeyThatConsulFailsOnHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	c := testenv.StartConsul(t, testenv.ConsulOptions{})
	var leaderless atomic.Bool
	r := newRig(t, consul.Settings{Address: inFrontOf(t, c.URL, func(r *http.Request) (int, string) {
		if leaderless.Load() {
			return http.StatusInternalServerError, "rpc error making call: No cluster leader"
		} else if strings.Contains(r.URL.Path, " ") {
			return http.StatusInternalServerError, "invalid key name"
		}
		return 0, ""
	})}, Config{})
	var poll effect.Poll
	for _, key := range []string{"first", "odd one", "last"} {
		put(c, key, "1")
		poll.Deps = append(poll.Deps, r.once(inline(fmt.Sprintf(`{{ key %q }}`, key))).Reads[0].ID)
	}
	polled := do[effect.Polled](r, poll)
	r.wantFault(polled.Fault, "", "")
	r.wantFault(polled.Answers[1].Fault, effect.Failed, "invalid key name")
	if polled.Answers[0].Rev == "" || polled.Answers[2].Rev == "" {
		t.Errorf("the other keys have no answer: %+v", polled.Answers)
	}
	leaderless.Store(true)
	r.wantFault(do[effect.Polled](r, poll).Fault, effect.Unreachable, "No cluster leader")
}

func TestVaultsListingsPassAProxyThatKnowsOnlyStandardMethods(t *testing.T) {
	t.Parallel()
	v := testenv.StartVault(t, testenv.VaultOptions{})
	check(v.Client.Sys().PutPolicy("app", `path "secret/*" { capabilities = ["list"] }`))
	must(v.Client.Logical().Write("secret/data/db", fields{"data": fields{"k": "v"}}))
	r := newVaultRig(t, vault.Settings{Token: v.Token, Address: inFrontOf(t, v.Addr, func(r *http.Request) (int, string) {
		if r.Method != http.MethodGet && r.Method != http.MethodPut {
			return http.StatusMethodNotAllowed, r.Method
		}
		return 0, ""
	})})
	r.wantFault(r.create(messages.Vault{Policies: []string{"app"}}, "").Fault, "", "")
	r.wantFault(do[effect.TokenSearched](r, effect.RevokeLostToken{Task: r.task.Task, Attempt: "lost"}).Fault, "", "")
	r.renders(`{{ secrets "secret/" }}`, "[db]")
}

// Only after an outage is what leaves the catalog held back.
func TestAFailureOfConsulsServersIsAnOutageHoweverItIsWorded(t *testing.T) {
	t.Parallel()
	var reason atomic.Value
	r := newRig(t, consul.Settings{Address: inFrontOf(t, "", func(*http.Request) (int, string) {
		return http.StatusInternalServerError, reason.Load().(string)
	})}, Config{})
	dep := r.once(inline(`{{ service "web" }}`)).Reads[0].ID
	for _, text := range []string{
		"rpc error making call: stream closed", "rpc error making call: write: broken pipe",
		"rpc error: code = Unavailable desc = transport is closing", "<h1>500 Internal Server Error</h1>", "",
	} {
		reason.Store(text)
		if fault := do[effect.Fetched](r, effect.Fetch{Dep: dep}).Fault; fault.Kind != effect.Unreachable {
			t.Errorf("%q gives %+v", text, fault)
		}
	}
}
