package sim

import (
	"cmp"
	"context"
	"fmt"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/engine/request"
)

// PutVariable saves the Items of a variable. Simulated templates see them as the one
// value of [Node.SetVariable], in every namespace.
func (n *Node) PutVariable(ctx context.Context, v troupe.Variable, ifIndex *uint64) (troupe.Variable, error) {
	if err := n.usable(ctx); err != nil {
		return troupe.Variable{}, err
	}
	saved, err := request.PutVariable(n.variables, request.Variable(v), ifIndex)
	if err == nil {
		n.SetVariable(v.Path, fmt.Sprintf("%q", v.Items))
		n.node.View.Touch()
	}
	return troupe.Variable(saved), err
}

// DeleteVariable deletes a variable. One that does not exist is no error.
func (n *Node) DeleteVariable(ctx context.Context, namespace, path string, ifIndex *uint64) error {
	if err := n.usable(ctx); err != nil {
		return err
	}
	err := request.DeleteVariable(n.variables, namespace, path, ifIndex)
	if err == nil {
		n.node.Note("nomadVar %s is deleted", path)
		n.node.World.DeleteVariable(path)
		n.node.View.Touch()
	}
	return err
}

// Variable returns a variable that [Node.PutVariable] has saved.
func (n *Node) Variable(ctx context.Context, namespace, path string) (troupe.Variable, error) {
	v, err := request.GetVariable(n.variables, namespace, path)
	return troupe.Variable(v), cmp.Or(n.usable(ctx), err)
}

// Variables lists those whose paths have a prefix, without their Items. The namespace "*" is all.
func (n *Node) Variables(ctx context.Context, namespace, prefix string) (list []troupe.Variable, err error) {
	for _, v := range request.Variables(n.variables, namespace, prefix) {
		list = append(list, troupe.Variable(v))
	}
	return list, n.usable(ctx)
}
