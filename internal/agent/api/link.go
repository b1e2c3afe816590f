package api

import "github.com/troupe/troupe/messages"

// LinkRequest asks for a one-time link to the web page.
type LinkRequest struct {
	// Scope, if set, is a secret that requests must also carry to use the link and its session.
	Scope string `json:",omitempty"`
}

// Link logs one browser in to the web page, at /ui/#link=CODE.
type Link struct {
	Code    string
	Expires messages.Time
	// Origin is the URL of the agent's TCP address, if it has one.
	Origin string `json:",omitempty"`
}

func createLink(c *call, request LinkRequest) error {
	if c.options.NewLink == nil {
		return c.notImplemented("this server has no web page")
	}
	c.w.Header().Set("Cache-Control", "no-store")
	return c.respond(c.options.NewLink(c.r, request.Scope))
}
