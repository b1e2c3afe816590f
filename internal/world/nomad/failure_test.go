package nomad_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/troupe/troupe/internal/world/identity"
	"github.com/troupe/troupe/messages/effect"
)

// After a fault that is not temporary, the allocation starts without its data.
func TestAServersFailureDoesNotEndAMigration(t *testing.T) {
	l := newLink(t)
	for refusal, temporary := range map[string]bool{"rpc error: EOF": true, "anything else": true, "Permission denied": false} {
		l.refuse(refusal)
		result, _ := l.world.Handle(t.Context(), effect.MigrateData{Alloc: "next", From: "old"}, nil)
		if fault := result.Failure(); fault.OK() || fault.Temporary() != temporary {
			t.Errorf("%s gives %+v", refusal, fault)
		}
	}
}

func TestTheTaskAPIGivesEachRefusalItsStatus(t *testing.T) {
	l := newLink(t)
	for refusal, want := range map[string]int{
		"rpc error: EOF": 503, "rpc error: stream closed": 503, "rpc error: rpc error: session shutdown": 503,
		"Permission denied": 403, "RPC Error:: 400,bad filter": 400, "anything else": 500, "": 404,
	} {
		l.refuse(refusal)
		request, response := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/v1/var/a", nil), httptest.NewRecorder()
		request.Header.Set(identity.TokenHeader, "jwt")
		if l.world.TaskAPI().ServeHTTP(response, request); response.Code != want {
			t.Errorf("%q gives %d: %s", refusal, response.Code, response.Body)
		}
	}
}
