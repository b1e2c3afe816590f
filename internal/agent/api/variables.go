package api

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
)

func nomadVariable(v troupe.Variable) *nomad.Variable {
	return &nomad.Variable{
		Namespace: v.Namespace, Path: v.Path, Items: v.Items, CreateIndex: v.CreateIndex, ModifyIndex: v.ModifyIndex,
		CreateTime: nanoseconds(v.CreateTime), ModifyTime: nanoseconds(v.ModifyTime),
	}
}

func nanoseconds(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

// localVariables is for the routes that list more than variables, and so work on a joined node too.
func (c *call) localVariables(namespace, prefix string) []troupe.Variable {
	if c.node.Info().Joined() {
		return nil
	}
	variables, err := c.node.Variables(c.ctx, namespace, prefix)
	c.fail(err)
	return variables
}

func listVariables(c *call) error {
	variables, err := c.node.Variables(c.ctx, c.namespace(), c.query.Get("prefix"))
	// Nomad's selectors begin with VariableMetadata. Here they may.
	type object struct{ *nomad.VariableMetadata }
	variables = filteredAs(c, variables, func(v troupe.Variable) object { return object{nomadVariable(v).Metadata()} })
	variables = paginate(c, variables, func(v troupe.Variable) string { return v.Namespace + "." + v.Path })
	return c.respondOrFail(mapSlice(variables, func(v troupe.Variable) *nomad.VariableMetadata { return nomadVariable(v).Metadata() }), err)
}

func readVariable(c *call) error {
	if !c.caller.MayReadVariable(c.namespace(), c.name) {
		return errorWithStatus(http.StatusForbidden, "Permission denied: a task reads only the variables of its own job, group and task below nomad/jobs, "+
			"in its own namespace; the config option variable_grant allows more paths")
	}
	variable, err := c.node.Variable(c.ctx, c.namespace(), c.name)
	return c.respondOrFail(nomadVariable(variable), err)
}

// expectedIndex is nil unless the request is a check-and-set.
func expectedIndex(c *call) (index *uint64, err error) {
	if c.query.Get("cas") != "" {
		index = new(uint64(c.intParam("cas")))
	}
	return index, c.err
}

func putVariable(c *call, request nomad.Variable, expected *uint64) error {
	if request.Lock != nil || c.query.Has("lock-acquire") || c.query.Has("lock-renew") || c.query.Has("lock-release") {
		return c.notImplemented("variables have no locks; use cas")
	}
	namespace := c.namespace()
	if c.query.Get("namespace") == "" {
		namespace = cmp.Or(request.Namespace, namespace)
	}
	saved, err := c.node.PutVariable(c.ctx, troupe.Variable{Namespace: namespace, Path: c.name, Items: request.Items}, expected)
	if errors.Is(err, troupe.ErrConflict) {
		return c.respondConflict(namespace, saved)
	}
	return c.respondOrFail(nomadVariable(saved), err)
}

func deleteVariable(c *call, expected *uint64) error {
	err := c.node.DeleteVariable(c.ctx, c.namespace(), c.name, expected)
	if errors.Is(err, troupe.ErrConflict) {
		present, _ := c.node.Variable(c.ctx, c.namespace(), c.name) // One that does not exist has the index 0.
		return c.respondConflict(c.namespace(), present)
	} else if err != nil {
		return err
	}
	c.setIndex(c.node.Index())
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

// respondConflict is the only error in JSON, since Nomad's clients read the current variable from it.
func (c *call) respondConflict(namespace string, present troupe.Variable) error {
	present.Namespace, present.Path = namespace, c.name
	return c.respondWithStatus(http.StatusConflict, nomadVariable(present))
}
