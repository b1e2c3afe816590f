package access

import (
	"context"
	"crypto/subtle"
	"errors"
	"net/http"
	"time"

	"github.com/troupe/troupe/internal/sys/taskio"
)

// Identify returns the holder of a request's token, which is its X-Nomad-Token or its bearer token. An error is an [fs.ErrPermission].
func (t *Tokens) Identify(r *http.Request) (Caller, error) {
	secret := taskio.Token(r)
	if secret == "" {
		return Caller{}, Caller{}.Check(Health)
	}
	// Compare digests, so that the time taken reveals nothing of a token, not even its length.
	given := hash(secret)
	if subtle.ConstantTimeCompare(given, hash(t.first)) == 1 {
		return t.ByID(firstID)
	}
	return t.holder(func(e *entry) bool { return subtle.ConstantTimeCompare(given, e.Hash) == 1 })
}

// ByID returns the caller with an id, for as long as its token is good.
func (t *Tokens) ByID(id string) (Caller, error) {
	switch {
	case id == ownerID:
		return Owner(), nil
	case id == firstID && t.first != "":
		return Caller{ID: firstID, Name: firstName, Role: RoleAdmin}, nil
	}
	return t.holder(func(e *entry) bool { return e.ID == id })
}

func (t *Tokens) holder(match func(*entry) bool) (Caller, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	found := t.find(match)
	if err := found.check(); err != nil {
		return Caller{}, err
	}
	return found.Caller, nil
}

// Require serves a request as that of its token's holder, and one without a token as a stranger's. It refuses all others.
func (t *Tokens) Require(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := t.Identify(r)
		if err == nil {
			t.Serve(caller, next, w, r)
			return
		}
		// Whoever has no token can keep no connection open, nor hold one with a body that never comes.
		w.Header().Set("Connection", "close")
		w.Header().Set("WWW-Authenticate", "Bearer")
		if r.ContentLength != 0 {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(5 * time.Second))
		}
		if taskio.Token(r) == "" {
			next.ServeHTTP(w, r)
		} else {
			http.Error(w, err.Error(), http.StatusForbidden)
		}
	})
}

// Serve serves one request as that of a caller from [Tokens.Identify] or [Tokens.ByID]. Its context ends with the token; see [Ended].
func (t *Tokens) Serve(caller Caller, next http.Handler, w http.ResponseWriter, r *http.Request) {
	ctx := With(r.Context(), caller)
	if caller.ID != ownerID && caller.ID != firstID {
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
		defer t.track(caller.ID, r, func(cause error) {
			cancel(cause)
			// A client that reads slowly would otherwise go on getting a large file.
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(endGrace))
		})()
	}
	next.ServeHTTP(w, r.WithContext(ctx))
}

// track calls end when a token ends, or at once if it has. It never does so after release has returned.
func (t *Tokens) track(id string, r *http.Request, end context.CancelCauseFunc) (release func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.find(func(e *entry) bool { return e.ID == id })
	if err := e.check(); err != nil {
		end(err)
		return func() {}
	}
	if e.requests == nil {
		e.requests = map[*http.Request]context.CancelCauseFunc{}
	}
	e.requests[r] = end
	var expiry *time.Timer
	if e.ExpiresAt != 0 {
		expiry = time.AfterFunc(time.Until(e.ExpiresAt.Std()), func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			if e.requests[r] != nil {
				end(e.expiry())
			}
		})
	}
	return func() {
		if expiry != nil {
			expiry.Stop()
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(e.requests, r)
	}
}

// Ended returns why the token of a request has ended while it was being served, or nil.
func Ended(ctx context.Context) error {
	if cause, ok := errors.AsType[denied](context.Cause(ctx)); ok {
		return cause
	}
	return nil
}
