package template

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

	"github.com/hashicorp/go-rootcerts"

	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// VaultConfig says how to reach Vault. Without an Address, no task can use it.
type VaultConfig struct {
	Address   string // a URL
	Namespace string // unless a task's vault block names one
	// Token is the node's. It makes the tasks' tokens, and is not renewed.
	Token string
	// Role is the token role of a vault block that names none.
	Role string
	// TokenPeriod is how long a task's token lives without renewal, where no role
	// decides that. The default is 72 hours.
	TokenPeriod time.Duration
	// TokenFunc, if set, supplies each task's token. That token is renewed if it
	// can be, and never revoked.
	TokenFunc func(ctx context.Context, task messages.TaskRef, job messages.JobKey, block messages.Vault) (string, error)
	TLS       VaultTLS
}

// VaultTLS holds the settings for an https address. Files are PEM.
type VaultTLS struct {
	CAFile, CAPath    string // the default is the system's authorities
	CertFile, KeyFile string
	ServerName        string
	SkipVerify        bool
}

type vaultClient struct {
	VaultConfig
	http    *http.Client
	secrets *secret.Store
}

func newVaultClient(config VaultConfig, secrets *secret.Store) (*vaultClient, error) {
	config.Address, config.Token = strings.TrimRight(config.Address, "/"), strings.TrimSpace(config.Token)
	config.TokenPeriod = cmp.Or(config.TokenPeriod, 72*time.Hour)
	if u, err := url.Parse(config.Address); config.Address != "" && (err != nil || u.Host == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https") {
		return nil, errors.New("the Vault address must be a URL such as https://vault.example:8200")
	}
	t := config.TLS
	secure := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: t.ServerName, InsecureSkipVerify: t.SkipVerify}
	var err error
	if t.CAFile != "" || t.CAPath != "" {
		if secure.RootCAs, err = rootcerts.LoadCACerts(&rootcerts.Config{CAFile: t.CAFile, CAPath: t.CAPath}); err != nil {
			return nil, fmt.Errorf("bad certificate authority for Vault: %w", err)
		}
	}
	if t.CertFile != "" || t.KeyFile != "" {
		cert, err := tls.LoadX509KeyPair(t.CertFile, cmp.Or(t.KeyFile, t.CertFile))
		if err != nil {
			return nil, fmt.Errorf("bad client certificate for Vault: %w", err)
		}
		secure.Certificates = []tls.Certificate{cert}
	}
	if config.Token != "" {
		secrets.Seal(config.Token)
	}
	return &vaultClient{VaultConfig: config, secrets: secrets, http: &http.Client{
		Transport: &http.Transport{
			DialContext:     (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
			TLSClientConfig: secure, TLSHandshakeTimeout: 5 * time.Second,
			MaxConnsPerHost: 32, MaxIdleConnsPerHost: 8, IdleConnTimeout: 15 * time.Second,
		},
		// A standby sends its clients on to the active server, but a token never leaves TLS.
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			if len(via) > 2 || next.Method != via[0].Method || via[0].URL.Scheme == "https" && next.URL.Scheme != "https" {
				return http.ErrUseLastResponse
			}
			return nil
		},
	}}, nil
}

// login is a token, and the namespace in which it is used.
type login struct{ Token, Namespace string }

// vaultReply is the outcome of a request. Its status is 0 if nothing answered.
type vaultReply struct {
	effect.Fault
	status int
	body   []byte
	unsent bool // Vault surely never saw the request
}

// vaultSecret is Vault's response, without the id of the request.
type vaultSecret struct {
	LeaseID       string                     `json:"lease_id"`
	LeaseDuration int                        `json:"lease_duration"`
	Renewable     bool                       `json:"renewable"`
	Data          map[string]json.RawMessage `json:"data"`
	Warnings      []string                   `json:"warnings"`
	Auth          json.RawMessage            `json:"auth"`
	WrapInfo      json.RawMessage            `json:"wrap_info"`
}

type vaultAuth struct {
	ClientToken   string   `json:"client_token"`
	Accessor      string   `json:"accessor"`
	Policies      []string `json:"policies"`
	LeaseDuration int      `json:"lease_duration"`
	Renewable     bool     `json:"renewable"`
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

func (r vaultReply) secret() vaultSecret { return decode[vaultSecret](r.body) }

func (c *vaultClient) post(ctx context.Context, as login, path, body string) vaultReply {
	return c.call(ctx, as, http.MethodPut, path, "", body)
}

func (c *vaultClient) call(ctx context.Context, as login, method, path, query, body string) vaultReply {
	if c.Address == "" {
		return vaultReply{unsent: true, Fault: fault(effect.Unreachable, "the node has no Vault; set vault.address in its config")}
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	target := url.URL{Path: "/v1/" + path, RawQuery: query}
	req, err := http.NewRequestWithContext(ctx, method, c.Address+target.String(), strings.NewReader(body))
	if err != nil {
		return vaultReply{unsent: true, Fault: fault(effect.Fatal, "this is not a request that Vault can be sent")}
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
	reply := vaultReply{status: resp.StatusCode}
	if reply.body, err = readAnswer(resp.Body); errors.Is(err, errAnswerSize) {
		reply.Fault = fault(effect.Failed, "%s", err)
	} else if err != nil {
		return c.unreachable(err)
	} else {
		reply.Fault = c.judge(reply)
	}
	return reply
}

func (c *vaultClient) unreachable(err error) vaultReply {
	_, unsent := errors.AsType[*tls.CertificateVerificationError](err)
	// The URL may hold fetched data, and socket addresses would give one trouble many texts.
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err, unsent = op.Err, op.Op == "dial"
	} else if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("it did not answer in time")
	}
	return vaultReply{unsent: unsent, Fault: fault(effect.Unreachable, "Vault is unreachable at %s: %s", c.Address, err)}
}

func (c *vaultClient) judge(r vaultReply) effect.Fault {
	spoken := json.Valid(r.body)
	if r.status == http.StatusNoContent || r.status == http.StatusOK && spoken {
		return effect.Fault{}
	}
	reason := strings.Join(strings.Fields(strings.Join(decode[struct{ Errors []string }](r.body).Errors, "; ")), " ")
	reason = strings.TrimPrefix(c.secrets.Redact(cmp.Or(reason, http.StatusText(r.status))), "1 error occurred: * ")
	switch {
	case r.status == http.StatusTooManyRequests, r.status == http.StatusPreconditionFailed:
		return fault(effect.Busy, "Vault is busy: %.300s", reason)
	case r.status >= 500 || !spoken: // A proxy's page says nothing about a token or a secret.
		return fault(effect.Unreachable, "Vault at %s failed with status %d: %.300s", c.Address, r.status, reason)
	case r.status == http.StatusUnauthorized, r.status == http.StatusForbidden:
		return fault(effect.Denied, "Vault denied the request: %.300s; check the token and its policies", reason)
	case r.status == http.StatusNotFound:
		return fault(effect.NotFound, "Vault answered: %.300s", reason)
	}
	return fault(effect.Failed, "Vault refused the request: %.300s", reason)
}
