package renderer

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"

	dep "github.com/hashicorp/consul-template/dependency"
	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
)

var errNoAnswer = errors.New("no answer")

// clients are consul-template's API clients, with a transport that forwards each request to the agent.
type clients struct {
	set *dep.ClientSet
	ask func(Request) (Answer, bool)
}

func newClients() (*clients, error) {
	c := &clients{set: dep.NewClientSet()}
	consulClient, err1 := consul.NewClient(&consul.Config{Address: "agent", HttpClient: &http.Client{Transport: transport{c, Consul}}})
	nomadClient, err2 := nomad.NewClient(&nomad.Config{Address: "http://agent", HttpClient: &http.Client{Transport: transport{c, Nomad}}})
	err := errors.Join(err1, err2,
		c.set.CreateConsulClient(&dep.CreateConsulClientInput{}), c.set.CreateNomadClient(&dep.CreateNomadClientInput{}))
	if err != nil {
		return nil, err
	}
	// A ClientSet has no hook for a transport.
	overwrite(c.set.Consul(), consulClient)
	overwrite(c.set.Nomad(), nomadClient)
	return c, nil
}

// overwrite copies an unused client, including its locks.
func overwrite[T any](dst, src *T) { *dst = *src }

type transport struct {
	*clients
	server Server
}

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	answer, ok := t.ask(Request{Server: t.server, Method: r.Method, Path: strings.TrimPrefix(r.URL.Path, "/v1/"), Query: r.URL.Query().Encode()})
	if !ok {
		return nil, errNoAnswer
	}
	return &http.Response{
		StatusCode:    answer.Status,
		Body:          io.NopCloser(bytes.NewReader(answer.Body)),
		ContentLength: int64(len(answer.Body)),
		Request:       r,
		Header: http.Header{
			"X-Consul-Index": {"1"}, "X-Consul-Lastcontact": {"0"},
			"X-Nomad-Index": {"1"}, "X-Nomad-Lastcontact": {"0"},
		},
	}, nil
}
