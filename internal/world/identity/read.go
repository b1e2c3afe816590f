package identity

import (
	"cmp"
	"context"
	"net/http"
	"net/url"

	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// readerToken is the default identity as a task's templates use it. It is asked for on first need, and is of no
// use while its issuer is down, so it is not stored.
type readerToken struct {
	tokens.Identity
	sealed messages.Secret
}

// Response is an answer of the API.
type Response struct {
	Status int
	Body   []byte
	// TooLarge says that Body has been cut off at the limit.
	TooLarge bool

	header http.Header
	limit  int
}

// Header implements [http.ResponseWriter].
func (r *Response) Header() http.Header { return r.header }

// WriteHeader implements [http.ResponseWriter].
func (r *Response) WriteHeader(status int) {
	if status >= http.StatusOK {
		r.Status = cmp.Or(r.Status, status)
	}
}

func (r *Response) Write(data []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	if r.TooLarge = r.TooLarge || len(r.Body)+len(data) > r.limit; r.TooLarge {
		return 0, http.ErrContentLength
	}
	r.Body = append(r.Body, data...)
	return len(data), nil
}

// HasAPI reports whether variables and services are the scheduler's, and not the node's own.
func (w *World) HasAPI() bool { return w != nil && w.config.API != nil && w.config.Signer == nil }

// Read makes one request to the API with a task's default identity, and takes up to limit bytes.
func (w *World) Read(ctx context.Context, as Workload, target url.URL, limit int) (*Response, effect.Fault) {
	token, fault := w.readerToken(ctx, as)
	if !fault.OK() {
		return nil, fault
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), http.NoBody)
	if err != nil {
		return nil, effect.Faultf(effect.Failed, "this is not a request that can be sent")
	}
	request.Header.Set(TokenHeader, token)
	response := &Response{header: http.Header{}, limit: limit}
	w.config.API.ServeHTTP(response, request)
	if response.WriteHeader(http.StatusOK); response.Status >= http.StatusMultipleChoices {
		response.Body = []byte(w.config.Secrets.Redact(string(response.Body)))
	}
	if response.Status == http.StatusForbidden || response.Status == http.StatusUnauthorized {
		w.setReaderToken(as.Task, nil) // The issuer may have a newer one.
	}
	return response, effect.Fault{}
}

func (w *World) readerToken(ctx context.Context, as Workload) (string, effect.Fault) {
	w.mu.Lock()
	held, ok := w.readers[as.Task]
	w.mu.Unlock()
	if ok && (held.Lease.Ends == 0 || left(held.Lease) > held.Lease.Granted/2) {
		return held.Token, effect.Fault{}
	}
	token, fault := w.config.Issuer.issue(ctx, as, messages.Identity{Name: messages.DefaultIdentity, Audiences: []string{messages.DefaultAudience}})
	if fault.OK() {
		fault = w.give(ctx, as.Task, func() error {
			w.setReaderToken(as.Task, &token)
			return nil
		})
	}
	return token.Token, fault
}

func (w *World) setReaderToken(task messages.TaskRef, token *tokens.Identity) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.config.Secrets.Release(w.readers[task].sealed)
	if delete(w.readers, task); token != nil {
		w.readers[task] = readerToken{*token, w.config.Secrets.Seal(token.Token)}
	}
}
