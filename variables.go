package troupe

import (
	"context"
	"time"

	"github.com/troupe/troupe/internal/engine/request"
)

// Variable is a set of secret items under a path, for templates to read with
// nomadVar. In an argument, an empty namespace means "default".
type Variable struct {
	Namespace, Path string
	Items           map[string]string
	// These count changes of variables alone, and hold across restarts.
	CreateIndex, ModifyIndex uint64
	CreateTime, ModifyTime   time.Time
}

// PutVariable saves the Items of a variable. If ifIndex is not nil, it must be the present ModifyIndex, or
// 0 for a variable that does not exist; else the result is the present variable and [ErrConflict].
func (n *Node) PutVariable(ctx context.Context, v Variable, ifIndex *uint64) (Variable, error) {
	if err := n.usable(ctx); err != nil {
		return Variable{}, err
	}
	saved, err := request.PutVariable(n.world.variables, request.Variable(v), ifIndex)
	return Variable(saved), n.variableChanged(err)
}

// DeleteVariable deletes a variable, with ifIndex as in [Node.PutVariable]. One that does not exist is no error.
func (n *Node) DeleteVariable(ctx context.Context, namespace, path string, ifIndex *uint64) error {
	if err := n.usable(ctx); err != nil {
		return err
	}
	return n.variableChanged(request.DeleteVariable(n.world.variables, namespace, path, ifIndex))
}

func (n *Node) variableChanged(err error) error {
	if err == nil {
		n.view.Touch()
	}
	return err
}

// Variable returns a variable.
func (n *Node) Variable(ctx context.Context, namespace, path string) (Variable, error) {
	if err := n.usable(ctx); err != nil {
		return Variable{}, err
	}
	v, err := request.GetVariable(n.world.variables, namespace, path)
	return Variable(v), err
}

// Variables lists the variables whose paths have a prefix, without their Items. The namespace "*" is all.
func (n *Node) Variables(ctx context.Context, namespace, prefix string) ([]Variable, error) {
	if err := n.usable(ctx); err != nil {
		return nil, err
	}
	return convert(request.Variables(n.world.variables, namespace, prefix), func(v request.Variable) Variable { return Variable(v) }), nil
}
