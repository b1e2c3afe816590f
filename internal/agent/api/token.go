package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/internal/agent/access"
)

// TokenRequest asks for a new token.
type TokenRequest struct {
	Name string
	Role access.Role
	// Namespace, if set, is the only one that the token can see or change.
	Namespace string `json:",omitempty"`
	// RawExec lets the role deploy use the raw_exec driver.
	RawExec bool `json:",omitempty"`
	// TTL, if set, is the time after which it expires.
	TTL time.Duration `json:",omitempty"`
}

// NewToken is the only answer that has a token's secret.
type NewToken struct {
	access.Token
	Secret string
}

func agentTokens(c *call) (*access.Tokens, error) {
	if c.options.Tokens == nil {
		return nil, c.notImplemented("this server has no tokens")
	}
	return c.options.Tokens, nil
}

func listTokens(c *call, tokens *access.Tokens) error { return c.respond(filtered(c, tokens.List())) }

// tokenRequest refuses a field that it does not know, since a misspelt limit would make a token that has none.
func tokenRequest(c *call) (request TokenRequest, err error) {
	text := json.RawMessage("{}")
	if err := c.decode(&text); err != nil {
		return request, err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&request); err != nil {
		return request, badRequest("the request is not the JSON that %s takes: %v", PathTokens, err)
	}
	return request, nil
}

func createToken(c *call, request TokenRequest, tokens *access.Tokens) error {
	token, secret, err := tokens.Create(c.ctx, access.Caller{Name: request.Name, Role: request.Role, Namespace: request.Namespace, RawExec: request.RawExec}, request.TTL)
	if err != nil {
		return err
	}
	c.logEntry().Str("name", token.Name).Str("role", string(token.Role)).Str("namespace", cmp.Or(token.Namespace, "*")).Bool("allow_raw_exec", token.RawExec).Msg("a token is created")
	c.w.Header().Set("Cache-Control", "no-store")
	return c.respond(NewToken{token, secret})
}

func revokeToken(c *call, tokens *access.Tokens) error {
	token, err := tokens.Revoke(c.name)
	if err != nil {
		return err
	}
	c.logEntry().Str("name", token.Name).Msg("a token is revoked")
	return c.respond(token)
}

func (c *call) logEntry() *zerolog.Event {
	return c.options.Logger.Info().Str("by", cmp.Or(c.caller.Name, c.caller.ID)).Str("client", c.r.RemoteAddr)
}

// audit logs a token's request that can change something or shows secrets. It leaves out the query, which may hold a command.
func (c *call) audit(need access.Need) {
	if c.caller.Name != "" && c.caller.May(access.Deploy) && !(access.Caller{Role: access.RoleRead}).May(need) {
		entry := c.logEntry().Str("method", c.r.Method).Str("path", fmt.Sprintf("%.300s", c.r.URL.Path))
		if namespace := cmp.Or(c.caller.Namespace, c.query.Get("namespace")); namespace != "" {
			entry.Str("namespace", fmt.Sprintf("%.128s", namespace))
		}
		entry.Msg("a token has made a request")
	}
}
