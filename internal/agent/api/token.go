package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"

	"github.com/troupe/troupe/internal/agent/access"
	"github.com/troupe/troupe/internal/sys/taskio"
)

// RequireToken serves a request that carries the token, as X-Nomad-Token or as a bearer token, as
// an admin's, and one without any as a stranger's. It refuses all others.
func RequireToken(token string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case taskio.Token(r) == "":
			w.Header().Set("Connection", "close")
			next.ServeHTTP(w, r)
		case !HasToken(r, token):
			refuse(w, `Permission denied: the token is not the one in the file "token" in the agent's data directory`)
		default:
			access.As(access.Owner(), next).ServeHTTP(w, r)
		}
	})
}

// HasToken reports whether RequireToken would let a request through.
func HasToken(r *http.Request, token string) bool {
	// Compare digests, so that the time taken does not reveal the token's length.
	got, want := sha256.Sum256([]byte(taskio.Token(r))), sha256.Sum256([]byte(token))
	return token != "" && subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

// refuse closes the connection too, so that a client without the token cannot keep one open.
func refuse(w http.ResponseWriter, text string) {
	w.Header().Set("Connection", "close")
	http.Error(w, text, http.StatusForbidden)
}
