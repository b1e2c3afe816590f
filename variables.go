package troupe

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/troupe/troupe/internal/variables"
	"github.com/troupe/troupe/messages"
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

func newVariable(v variables.Variable) Variable {
	return Variable{v.Namespace, v.Path, v.Items, v.CreateIndex, v.ModifyIndex, messages.Time(v.CreateTime).Std(), messages.Time(v.ModifyTime).Std()}
}

// PutVariable saves the Items of a variable. If ifIndex is not nil, it must be the present ModifyIndex, or
// 0 for a variable that does not exist; else the result is the present variable and [ErrConflict].
func (n *Node) PutVariable(ctx context.Context, v Variable, ifIndex *uint64) (Variable, error) {
	if err := n.usable(ctx); err != nil {
		return Variable{}, err
	}
	saved, err := n.world.variables.Put(v.Namespace, v.Path, v.Items, ifIndex)
	if lost, ok := errors.AsType[*variables.ConflictError](err); ok {
		saved = lost.Current
	}
	return newVariable(saved), n.variableChanged(err)
}

// DeleteVariable deletes a variable, with ifIndex as in [Node.PutVariable]. One that does not exist is no error.
func (n *Node) DeleteVariable(ctx context.Context, namespace, path string, ifIndex *uint64) error {
	if err := n.usable(ctx); err != nil {
		return err
	}
	return n.variableChanged(n.world.variables.Delete(namespace, path, ifIndex))
}

func (n *Node) variableChanged(err error) error {
	if _, ok := errors.AsType[*variables.ConflictError](err); ok {
		return sorted{ErrConflict, err}
	} else if errors.Is(err, variables.ErrInvalid) {
		return sorted{ErrInvalid, err}
	} else if err == nil {
		n.view.Touch()
	}
	return err
}

// Variable returns a variable.
func (n *Node) Variable(ctx context.Context, namespace, path string) (Variable, error) {
	if err := n.usable(ctx); err != nil {
		return Variable{}, err
	}
	v, ok := n.world.variables.Get(namespace, path)
	if !ok {
		return Variable{}, notFound("variable %q not found in namespace %q", path, cmp.Or(namespace, defaultNamespace))
	}
	return newVariable(v), nil
}

// Variables lists the variables whose paths have a prefix, without their Items. The namespace "*" is all.
func (n *Node) Variables(ctx context.Context, namespace, prefix string) ([]Variable, error) {
	if err := n.usable(ctx); err != nil {
		return nil, err
	}
	return convert(n.world.variables.List(namespace, prefix), newVariable), nil
}
