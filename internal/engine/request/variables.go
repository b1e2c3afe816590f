package request

import (
	"cmp"
	"errors"
	"time"

	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/messages"
)

// Variable has the fields of the root package's.
type Variable struct {
	Namespace, Path          string
	Items                    map[string]string
	CreateIndex, ModifyIndex uint64
	CreateTime, ModifyTime   time.Time
}

func newVariable(v variables.Variable) Variable {
	return Variable{v.Namespace, v.Path, v.Items, v.CreateIndex, v.ModifyIndex, messages.Time(v.CreateTime).Std(), messages.Time(v.ModifyTime).Std()}
}

// PutVariable saves a variable's items. With a conflict, it returns the present variable.
func PutVariable(s *variables.Store, v Variable, ifIndex *uint64) (Variable, error) {
	saved, err := s.Put(v.Namespace, v.Path, v.Items, ifIndex)
	if lost, ok := errors.AsType[*variables.ConflictError](err); ok {
		saved = lost.Current
	}
	return newVariable(saved), variableError(err)
}

// DeleteVariable deletes a variable, if there is one.
func DeleteVariable(s *variables.Store, namespace, path string, ifIndex *uint64) error {
	return variableError(s.Delete(namespace, path, ifIndex))
}

func variableError(err error) error {
	if _, ok := errors.AsType[*variables.ConflictError](err); ok {
		return sorted{ErrConflict, err}
	} else if errors.Is(err, variables.ErrInvalid) {
		return sorted{ErrInvalid, err}
	}
	return err
}

// GetVariable finds a variable.
func GetVariable(s *variables.Store, namespace, path string) (Variable, error) {
	v, ok := s.Get(namespace, path)
	if !ok {
		return Variable{}, NotFound("variable %q not found in namespace %q", path, cmp.Or(namespace, DefaultNamespace))
	}
	return newVariable(v), nil
}

// Variables lists variables, without their items.
func Variables(s *variables.Store, namespace, prefix string) []Variable {
	return convert(s.List(namespace, prefix), newVariable)
}
