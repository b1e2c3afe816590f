package vault

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const requestTimeout = 15 * time.Second

// Settings say how to reach Vault. Without an Address, no task can use it.
type Settings struct {
	Address   string // a URL
	Namespace string // unless a task's vault block names one
	// Token is the node's own, with which it creates the tasks' tokens.
	Token string
	// Role is the token role, or the role to log in as, of a vault block that names none.
	Role string
	// LoginPath is where the auth method for workload identities is mounted.
	LoginPath string
	// TokenFunc, if set, supplies each task's token. That token is renewed if it
	// can be, and never revoked.
	TokenFunc func(ctx context.Context, task messages.TaskRef, job messages.JobKey, block messages.Vault) (string, error)
	TLS       TLS
}

// TLS holds the settings for an https address. Files are PEM.
type TLS struct {
	CAFile, CAPath    string // the default is the system's authorities
	CertFile, KeyFile string
	ServerName        string
	SkipVerify        bool
}

// client takes only types and TLS settings from vault/api. That package's client cannot be kept from the
// environment: NewClient always reads VAULT_*, opens the files named there, and fails if one is bad.
type client struct {
	Settings
	http    *http.Client
	secrets *secret.Store
}

func newClient(config Settings, secrets *secret.Store) (*client, error) {
	config.Address, config.Token = strings.TrimRight(config.Address, "/"), strings.TrimSpace(config.Token)
	if u, err := url.Parse(config.Address); config.Address != "" && (err != nil || u.Host == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https") {
		return nil, errors.New("the Vault address must be a URL such as https://vault.example:8200")
	}
	if config.Token != "" {
		secrets.Seal(config.Token)
	}
	c := &client{Settings: config, secrets: secrets, http: &http.Client{
		Transport: &http.Transport{
			DialContext:     (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
			TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12}, TLSHandshakeTimeout: 5 * time.Second,
			MaxConnsPerHost: 32, MaxIdleConnsPerHost: 8, IdleConnTimeout: 15 * time.Second,
		},
		// A standby redirects to the active server. A token must not follow from TLS to plain HTTP.
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			if len(via) > 2 || next.Method != via[0].Method || via[0].URL.Scheme == "https" && next.URL.Scheme != "https" {
				return http.ErrUseLastResponse
			}
			return nil
		},
	}}
	t := config.TLS
	if err := (&api.Config{HttpClient: c.http}).ConfigureTLS(&api.TLSConfig{
		CACert: t.CAFile, CAPath: t.CAPath, ClientCert: t.CertFile, ClientKey: cmp.Or(t.KeyFile, t.CertFile),
		TLSServerName: t.ServerName, Insecure: t.SkipVerify,
	}); err != nil {
		return nil, fmt.Errorf("bad TLS settings for Vault: %w", err)
	}
	return c, nil
}

// nodeLogin is the node's own token, in a namespace or else in the node's.
func (c *client) nodeLogin(namespace string) tokens.Login {
	return tokens.Login{Token: c.Token, Namespace: cmp.Or(namespace, c.Namespace)}
}

// reply is the outcome of a request. Its status is 0 if nothing answered.
type reply struct {
	effect.Fault
	status int
	body   []byte
	unsent bool // Vault certainly never saw the request
}

// response is the body of a reply, without the request id, which differs every time.
type response struct {
	LeaseID       string                     `json:"lease_id"`
	LeaseDuration int                        `json:"lease_duration"`
	Renewable     bool                       `json:"renewable"`
	Data          map[string]json.RawMessage `json:"data"`
	Warnings      []string                   `json:"warnings"`
	Auth          json.RawMessage            `json:"auth"`
	WrapInfo      json.RawMessage            `json:"wrap_info"`
}

// decode gives the zero T for a field that is missing or has another type.
func decode[T any](raw []byte) (value T) {
	_ = json.Unmarshal(raw, &value)
	return value
}

func encode[T any](value T) string {
	raw, _ := json.Marshal(value) // It is plain data.
	return string(raw)
}

func (r reply) response() response { return decode[response](r.body) }

func (c *client) get(ctx context.Context, as tokens.Login, path string) reply {
	return c.call(ctx, as, http.MethodGet, path, "", "")
}

func (c *client) put(ctx context.Context, as tokens.Login, path, body string) reply {
	return c.call(ctx, as, http.MethodPut, path, "", body)
}

func (c *client) call(ctx context.Context, as tokens.Login, method, path, query, body string) reply {
	if c.Address == "" {
		return reply{unsent: true, Fault: effect.Faultf(effect.Unreachable, "the node has no Vault; set vault.address in its config")}
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if method == renderer.MethodList { // Vault knows this method, but a proxy in front of it may not.
		method, query = http.MethodGet, strings.TrimPrefix(query+"&list=true", "&")
	}
	target := url.URL{Path: "/v1/" + path, RawQuery: query}
	req, err := http.NewRequestWithContext(ctx, method, c.Address+target.String(), strings.NewReader(body))
	if err != nil {
		return reply{unsent: true, Fault: effect.Faultf(effect.Fatal, "this is not a request that Vault can be sent")}
	}
	req.Header.Set("X-Vault-Request", "true")
	req.Header.Set("X-Vault-Token", as.Token)
	if as.Namespace != "" {
		req.Header.Set("X-Vault-Namespace", as.Namespace)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return c.unreachable(err)
	}
	defer resp.Body.Close()
	reply := reply{status: resp.StatusCode}
	if reply.body, err = renderer.ReadAnswer(resp.Body); errors.Is(err, renderer.ErrAnswerSize) {
		reply.Fault = effect.Faultf(effect.Failed, "%s", err)
	} else if err != nil {
		return c.unreachable(err)
	} else {
		reply.Fault = c.classify(reply)
	}
	return reply
}

func (c *client) unreachable(err error) reply {
	_, unsent := errors.AsType[*tls.CertificateVerificationError](err)
	// The URL may hold fetched data, and socket addresses would give the same failure a new text each time.
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err, unsent = op.Err, op.Op == "dial"
	} else if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("it did not answer in time")
	}
	return reply{unsent: unsent, Fault: effect.Faultf(effect.Unreachable, "Vault is unreachable at %s: %s", c.Address, err)}
}

func (c *client) classify(r reply) effect.Fault {
	isJSON := json.Valid(r.body)
	if r.status == http.StatusNoContent || r.status == http.StatusOK && isJSON {
		return effect.Fault{}
	}
	reason := strings.Join(strings.Fields(strings.Join(decode[struct{ Errors []string }](r.body).Errors, "; ")), " ")
	reason = strings.TrimPrefix(c.secrets.Redact(cmp.Or(reason, http.StatusText(r.status))), "1 error occurred: * ")
	switch {
	case r.status == http.StatusTooManyRequests, r.status == http.StatusPreconditionFailed:
		return effect.Faultf(effect.Busy, "Vault is busy: %.300s", reason)
	case r.status >= 500 || !isJSON: // A proxy's page says nothing about a token or a secret.
		return effect.Faultf(effect.Unreachable, "Vault at %s failed with status %d: %.300s", c.Address, r.status, reason)
	case r.status == http.StatusUnauthorized, r.status == http.StatusForbidden:
		return effect.Faultf(effect.Denied, "Vault denied the request: %.300s; check the token and its policies", reason)
	case r.status == http.StatusNotFound:
		return effect.Faultf(effect.NotFound, "Vault answered: %.300s", reason)
	}
	return effect.Faultf(effect.Failed, "Vault refused the request: %.300s", reason)
}
