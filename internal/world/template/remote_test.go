package template

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/world/consul"
	"github.com/troupe/troupe/internal/world/identity"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func TestASchedulersVariableFollowsARestoredSnapshot(t *testing.T) {
	r, index := newRig(t, consul.Settings{}, Config{}), 20
	r.config.Identities = identity.New(identity.Config{Dir: r.config.Dir, Secrets: r.config.Secrets, Tokens: r.config.Tokens, Settings: identity.Settings{
		Issuer: func(context.Context, identity.Workload, messages.Identity) (string, time.Time, effect.Fault) {
			return "the-token", time.Time{}, effect.Fault{}
		},
		API: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Nomad-Index", strconv.Itoa(index))
			must(fmt.Fprintf(w, `{"Items": {"k": "at %d"}}`, index))
		}),
	}})
	const text = `{{ (nomadVar "nomad/jobs/web").k }}`
	id := r.renders(text, "at 20").Reads[0].ID

	index = 10
	for _, since := range []uint64{5, 5, 20} {
		do[effect.Fetched](r, effect.Fetch{Dep: id, Index: since})
		r.renders(text, "at 20")
	}
	do[effect.Fetched](r, effect.Fetch{Dep: id, Index: 20})
	r.renders(text, "at 10")
}
