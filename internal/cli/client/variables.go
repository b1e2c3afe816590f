package client

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"

	nomad "github.com/hashicorp/nomad/api"
)

func variablePath(path string) string { return "/v1/var/" + url.PathEscape(path) }

// Variable returns a variable.
func (c *Client) Variable(ctx context.Context, namespace, path string) (nomad.Variable, error) {
	return call[nomad.Variable](ctx, c, http.MethodGet, variablePath(path), namespaceQuery(namespace), nil)
}

// Variables lists the variables whose paths have a prefix.
func (c *Client) Variables(ctx context.Context, namespace, prefix string) ([]nomad.VariableMetadata, error) {
	return call[[]nomad.VariableMetadata](ctx, c, http.MethodGet, "/v1/vars", url.Values{"namespace": {namespace}, "prefix": {prefix}}, nil)
}

// PutVariable replaces a variable's items. If ifIndex is not nil, it must be the present ModifyIndex.
func (c *Client) PutVariable(ctx context.Context, v nomad.Variable, ifIndex *uint64) (nomad.Variable, error) {
	saved, err := call[nomad.Variable](ctx, c, http.MethodPut, variablePath(v.Path), casQuery(v.Namespace, ifIndex), v)
	return saved, withoutItems(err, v.Path)
}

// DeleteVariable deletes a variable, with ifIndex as in PutVariable.
func (c *Client) DeleteVariable(ctx context.Context, namespace, path string, ifIndex *uint64) error {
	return withoutItems(c.do(ctx, http.MethodDelete, variablePath(path), casQuery(namespace, ifIndex), nil), path)
}

func casQuery(namespace string, ifIndex *uint64) url.Values {
	query := namespaceQuery(namespace)
	if ifIndex != nil {
		query.Set("cas", strconv.FormatUint(*ifIndex, 10))
	}
	return query
}

// withoutItems replaces the text of a conflict, which is the whole variable with its secrets.
func withoutItems(err error, path string) error {
	if errors.Is(err, ErrConflict) {
		return errorWithKind(ErrConflict, "variable %q does not have that index; read it again", path)
	}
	return err
}
