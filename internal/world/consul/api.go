package consul

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/semaphore"
)

const (
	// parallelRequests makes a burst of writes reuse a few connections.
	parallelRequests = idleConnections
	// placeholderToken is configured in consul/api, which without a token would take
	// CONSUL_HTTP_TOKEN or read CONSUL_HTTP_TOKEN_FILE. It is never sent.
	placeholderToken = "troupe-placeholder"
)

// newAPI returns a consul/api client that uses c's connections and credentials, and nothing from
// the environment. Each call ends within the timeout. Client.Classify turns its errors into faults.
func newAPI(c *Client, timeout time.Duration) (*api.Client, error) {
	return api.NewClient(&api.Config{
		Address: c.BaseURL(),
		Scheme:  c.address.scheme,
		Token:   placeholderToken,
		HttpClient: &http.Client{
			Transport:     apiTransport{c.http.Transport, timeout, semaphore.NewWeighted(parallelRequests)},
			CheckRedirect: followWithinAgent,
		},
	})
}

// queryOptions makes a call of consul/api end with ctx.
func queryOptions(ctx context.Context) *api.QueryOptions {
	return new(api.QueryOptions).WithContext(ctx)
}

// writeOptions is queryOptions for a write.
func writeOptions(ctx context.Context) *api.WriteOptions {
	return new(api.WriteOptions).WithContext(ctx)
}

// apiTransport limits the duration and the number of consul/api's requests.
type apiTransport struct {
	next     http.RoundTripper
	timeout  time.Duration
	inFlight *semaphore.Weighted
}

func (t apiTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(r.Context(), t.timeout)
	defer cancel()
	if err := t.inFlight.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer t.inFlight.Release(1)

	r = r.Clone(ctx)
	if r.Header.Get(tokenHeader) == placeholderToken {
		r.Header.Del(tokenHeader)
	}
	// These can only come from CONSUL_NAMESPACE and CONSUL_PARTITION, which consul/api always reads.
	query := r.URL.Query()
	query.Del("ns")
	query.Del("partition")
	r.URL.RawQuery = query.Encode()

	resp, err := t.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	// Reading the body here frees the connection for the next request, within the timeout.
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, err
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return resp, nil
}
