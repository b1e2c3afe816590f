package tokens

import (
	"strings"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/messages"
)

// Block holds the values that a task's latest start has from one of its secret blocks. They are stored
// rather than written to a file, since the task is to get only those that its job passes on.
type Block struct {
	Task   messages.TaskRef
	Name   string
	Values map[string]string
}

// BlockKey is the key of a Block in its table. A task's name has no slash.
func BlockKey(task messages.TaskRef, name string) messages.TaskRef {
	return messages.TaskRef{Alloc: task.Alloc, Name: task.Name + "/" + name}
}

func (b Block) task() messages.TaskRef { return BlockKey(b.Task, b.Name) }
func (b Block) encode() []byte         { return codec.Marshal(b) }

// secret seals nothing: many values are ordinary words, which would garble the texts of every other task.
func (Block) secret() string { return "" }

// SecretsOf resolves a task's references to its secret blocks.
func (s *Store) SecretsOf(task messages.TaskRef) interp.Lookup {
	return func(name string) (string, bool) {
		blockName, key, ok := interp.CutSecret(name)
		if !ok {
			return "", false
		}
		block, _ := s.Blocks.Get(BlockKey(task, blockName))
		value, ok := block.Values[key]
		return value, ok
	}
}

// RedactSecrets removes from a text the values of an allocation's secret blocks, and each line of those.
func (s *Store) RedactSecrets(alloc messages.AllocID, text string) string {
	if text == "" {
		return ""
	}
	var all []string
	for _, block := range s.Blocks.Find(func(b Block) bool { return b.Task.Alloc == alloc }) {
		for _, value := range block.Values {
			if all = append(all, value); strings.Contains(value, "\n") {
				all = append(all, strings.Split(value, "\n")...)
			}
		}
	}
	if all == nil {
		return text
	}
	values := new(secret.Values)
	values.Hold(all)
	return values.Redact(text)
}
