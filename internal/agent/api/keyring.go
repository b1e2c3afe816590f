package api

import (
	"encoding/json"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
)

// The routes of the keys that sign workload identities. They are Nomad's.
const (
	PathJWKS      = "/.well-known/jwks.json"
	PathKeys      = "/v1/operator/keyring/keys"
	PathRotateKey = "/v1/operator/keyring/rotate"
	PathKey       = "/v1/operator/keyring/key/"
)

func readJWKS(c *call) error {
	set, err := c.node.JWKS(c.ctx)
	return c.respondOrFail(json.RawMessage(set), err)
}

func readOpenIDConfiguration(c *call) error {
	issuer := c.options.Issuer
	if issuer == "" || c.node.Info().Joined() {
		return notFound("OpenID discovery is off; on a lone node, identity.issuer in the config turns it on")
	}
	return c.respond(struct {
		Issuer     string   `json:"issuer"`
		Keys       string   `json:"jwks_uri"`
		Algorithms []string `json:"id_token_signing_alg_values_supported"`
		Responses  []string `json:"response_types_supported"`
		Subjects   []string `json:"subject_types_supported"`
	}{issuer, strings.TrimRight(issuer, "/") + PathJWKS, []string{"RS256"}, []string{"code"}, []string{"public"}})
}

func nomadKey(key troupe.SigningKey) nomad.RootKeyMeta {
	shown := nomad.RootKeyMeta{KeyID: key.ID, Algorithm: "RS256", State: nomad.RootKeyState(key.State), CreateTime: key.CreateTime.UnixNano()}
	if key.SignsFrom.After(key.CreateTime) {
		shown.PublishTime = key.SignsFrom.UnixNano() // Nomad's name for when a prepublished key becomes active
	}
	return shown
}

func listKeys(c *call) error {
	keys, err := c.node.SigningKeys(c.ctx)
	return c.respondOrFail(filtered(c, mapSlice(keys, nomadKey)), err)
}

// rotateKey ignores full and algo, which are about the encryption of variables.
func rotateKey(c *call) error {
	from := time.Unix(0, c.intParam("publish_time"))
	if c.err != nil {
		return c.err
	}
	key, err := c.node.RotateSigningKey(c.ctx, from)
	return c.respondOrFail(struct{ Key nomad.RootKeyMeta }{nomadKey(key)}, err)
}

func removeKey(c *call) error {
	force := c.boolParam("force", false)
	if c.err != nil {
		return c.err
	}
	if err := c.node.RemoveSigningKey(c.ctx, c.name, force); err != nil {
		return err
	}
	return c.respond(struct{}{})
}
