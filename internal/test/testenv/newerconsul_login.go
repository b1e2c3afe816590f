package testenv

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/hashicorp/consul/api"
)

// loginClaims are those that a JWT auth method's binding rules read.
type loginClaims struct {
	jwt.Claims
	Service string `json:"nomad_service"`
	Task    string `json:"nomad_task"`
}

// logIn stands in for a JWT auth method, and has the real Consul make and enforce the
// tokens. That of a service has its service identity, and that of a task the policy "tasks".
func (n *NewerConsul) logIn(w http.ResponseWriter, body []byte) {
	var login api.ACLLoginParams
	_ = json.Unmarshal(body, &login) // A bad one has no token.
	claims, err := n.claimsOf(login.BearerToken)
	token := &api.ACLToken{Description: "login", Policies: []*api.ACLTokenPolicyLink{{Name: "tasks"}}}
	if claims.Service != "" {
		token = &api.ACLToken{Description: "login", ServiceIdentities: []*api.ACLServiceIdentity{{ServiceName: claims.Service}}}
	}
	if err == nil {
		token, _, err = n.upstream.Client.ACL().TokenCreate(token, nil)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusForbidden)
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.logins = append(n.logins, login.AuthMethod+" "+cmp.Or(claims.Service, claims.Task))
	_ = json.NewEncoder(w).Encode(token)
}

func (n *NewerConsul) claimsOf(token string) (claims loginClaims, err error) {
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.RS256})
	if err != nil {
		return claims, err
	}
	if n.options.JWKS == nil {
		err = parsed.UnsafeClaimsWithoutVerification(&claims)
		return claims, err
	}
	var keys jose.JSONWebKeySet
	text, err := n.options.JWKS()
	if err = cmp.Or(err, json.Unmarshal(text, &keys), parsed.Claims(&keys, &claims)); err == nil {
		err = claims.Validate(jwt.Expected{AnyAudience: []string{"consul.io"}})
	}
	return claims, err
}

func (n *NewerConsul) logOut(w http.ResponseWriter, r *http.Request) {
	acl := n.upstream.Client.ACL()
	token, _, err := acl.TokenReadSelf(&api.QueryOptions{Token: r.Header.Get("X-Consul-Token")})
	if err == nil {
		_, err = acl.TokenDelete(token.AccessorID, nil)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusForbidden)
	}
}

// Logins returns those that have succeeded, sorted, as "METHOD SERVICE" or "METHOD TASK".
func (n *NewerConsul) Logins() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Sorted(slices.Values(n.logins))
}
