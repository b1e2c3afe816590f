package troupe

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/messages"
)

// Variable is a set of secret items under a path, for templates to read with
// nomadVar. In an argument, an empty namespace means "default".
type Variable struct {
	Namespace, Path string
	Items           map[string]string
	// These count only changes of variables, and survive a restart.
	CreateIndex, ModifyIndex uint64
	CreateTime, ModifyTime   time.Time
}

func newVariable(v variables.Variable) Variable {
	return Variable{v.Namespace, v.Path, v.Items, v.CreateIndex, v.ModifyIndex, messages.Time(v.CreateTime).Std(), messages.Time(v.ModifyTime).Std()}
}

// PutVariable saves the Items of a variable. If ifIndex is not nil, it must be the current ModifyIndex, or
// 0 for a variable that does not exist; else the result is the current variable and [ErrConflict].
func (n *Node) PutVariable(ctx context.Context, v Variable, ifIndex *uint64) (Variable, error) {
	if err := cmp.Or(n.usable(ctx), n.requireLone(), n.checkVariableWrite(ctx, v.Namespace, v.Path)); err != nil {
		return Variable{}, err
	}
	saved, err := n.backend.Variables().Put(v.Namespace, v.Path, v.Items, ifIndex)
	return newVariable(saved), n.variableWritten(v.Namespace, v.Path, err)
}

// DeleteVariable deletes a variable, with ifIndex as in [Node.PutVariable]. One that does not exist is no error.
func (n *Node) DeleteVariable(ctx context.Context, namespace, path string, ifIndex *uint64) error {
	if err := cmp.Or(n.usable(ctx), n.requireLone(), n.checkVariableWrite(ctx, namespace, path)); err != nil {
		return err
	}
	return n.variableWritten(namespace, path, n.backend.Variables().Delete(namespace, path, ifIndex))
}

// variableWritten tells the backend about a successful write, and classifies the error of a failed one.
func (n *Node) variableWritten(namespace, path string, err error) error {
	switch {
	case errors.Is(err, variables.ErrConflict):
		return backend.WithKind(ErrConflict, err)
	case errors.Is(err, variables.ErrInvalid):
		return backend.WithKind(ErrInvalid, err)
	case err == nil:
		n.backend.VariableChanged(namespace, path)
	}
	return err
}

// Variable returns a variable.
func (n *Node) Variable(ctx context.Context, namespace, path string) (Variable, error) {
	if err := cmp.Or(n.usable(ctx), n.requireLone(), callerOf(ctx).checkVariable(namespace, path)); err != nil {
		return Variable{}, err
	}
	v, ok := n.backend.Variables().Get(namespace, path)
	if !ok {
		return Variable{}, errorf(ErrNotFound, "variable %q not found in namespace %q", path, cmp.Or(namespace, defaultNamespace))
	}
	return newVariable(v), nil
}

// Variables lists the variables whose paths have a prefix, without their Items. The namespace "*" is all.
func (n *Node) Variables(ctx context.Context, namespace, prefix string) ([]Variable, error) {
	if err := cmp.Or(n.usable(ctx), n.requireLone()); err != nil {
		return nil, err
	}
	caller, all := callerOf(ctx), convert(n.backend.Variables().List(namespace, prefix), newVariable)
	return slices.DeleteFunc(all, func(v Variable) bool { return caller.checkVariable(v.Namespace, v.Path) != nil }), nil
}
