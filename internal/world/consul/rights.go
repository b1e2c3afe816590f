package consul

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/troupe/troupe/messages/effect"
)

// rightsTTL is how long Consul's word on the node's token is believed. Its policies may change.
const rightsTTL = 10 * time.Second

// rights caches whether the node's token can write ACLs. Only the one call that asking runs uses the other fields.
type rights struct {
	asking  singleflight.Group
	manages bool
	expires time.Time
}

// CheckTokenForTemplates returns a Denied fault if the node's token can write ACLs, as a management
// token can. Any job's template could then read all that Consul holds.
func (c *Client) CheckTokenForTemplates(ctx context.Context) effect.Fault {
	if c.settings.Token == "" {
		return effect.Fault{}
	}
	select {
	case <-ctx.Done():
		return c.Fault(nil, ctx.Err())
	case result := <-c.rights.asking.DoChan("", func() (any, error) { return c.managesACLs(context.WithoutCancel(ctx)) }):
		if manages, _ := result.Val.(bool); !manages {
			return c.Classify(result.Err)
		}
	}
	return effect.Faultf(effect.Denied, "templates do not read with the node's Consul token, since it can write ACLs; "+
		"set consul.template_token in the node's config to a token that may read only what every job may")
}

func (c *Client) managesACLs(ctx context.Context) (bool, error) {
	r := &c.rights
	if time.Now().Before(r.expires) {
		return r.manages, nil
	}
	manages, err := c.askManagesACLs(ctx)
	if err != nil {
		return false, err
	}
	r.manages, r.expires = manages, time.Now().Add(rightsTTL)
	return manages, nil
}

// askManagesACLs lets Consul work the answer out, since it may come from a role or from any policy's rules.
func (c *Client) askManagesACLs(ctx context.Context) (bool, error) {
	if _, _, err := c.api.ACL().TokenReadSelf(queryOptions(ctx)); consulSaid(err, noACLs) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	type access struct {
		Resource, Access string
		Allow            bool `json:",omitempty"`
	}
	var answers []access
	err := c.post(ctx, "/v1/internal/acl/authorize", []access{{Resource: "acl", Access: "write"}}, &answers)
	if code := statusCode(err); code/100 != 4 || code == http.StatusTooManyRequests {
		return err == nil && (len(answers) != 1 || answers[0].Allow), err
	}
	// Without that route, a token that can even read ACLs is taken for one that can write them.
	_, _, err = c.api.ACL().PolicyList(queryOptions(ctx))
	if c.Classify(err).Kind == effect.Denied {
		return false, nil
	}
	return err == nil, err
}

// post makes a request that consul/api has no call for. Its errors are of the same types.
func (c *Client) post(ctx context.Context, path string, question, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, c.settings.Timeout)
	defer cancel()
	body, _ := json.Marshal(question) // It is plain data.
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.BaseURL()+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return statusError(resp)
	}
	return json.NewDecoder(resp.Body).Decode(answer)
}
