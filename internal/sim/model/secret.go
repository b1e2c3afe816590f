package model

import (
	"fmt"
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// A secret block is modelled as one value, which stands for all its keys.

func readerOf(block messages.SecretBlock) string {
	if block.Provider == messages.VaultProvider {
		return "secret"
	}
	return "nomadVar"
}

func (m *Machine) renderSecret(e *effect.Render, block messages.SecretBlock) (out effect.RenderedTemplate) {
	x := &execution{world: m, render: e, lookup: m.cached, block: true}
	found, dir := x.read(readerOf(block), []value{{text: block.Path}}), m.Dir(e.Task)
	if out.Reads, out.Fault = x.describeReads(), x.fault; !x.complete() {
		_, out.Intact = dir.Secrets[block.Name]
		return out
	}
	if dir.Secrets == nil {
		dir.Secrets = map[string]string{}
	}
	dir.Secrets[block.Name] = found.text
	out.File = effect.File{Rev: hash(found.text), Inputs: x.inputs()}
	return out
}

// LacksSecret reports whether a secret block could not be read now, because it or a key of it does not exist.
func (m *Machine) LacksSecret(block messages.SecretBlock) bool {
	q := query{kind: readers[readerOf(block)].kind, name: block.Path}
	e := m.currentValue(q)
	return !q.leased() && (!e.exists || e.value == Poison)
}

func (m *Machine) checkSecrets(checks []effect.SecretCheck) effect.Fault {
	for _, check := range checks {
		if i := slices.IndexFunc(check.Secrets, m.LacksSecret); i >= 0 {
			block := check.Secrets[i]
			return fault(effect.NodeTrouble, fmt.Sprintf("secret %q is missing %s %s", block.Name, readerOf(block), block.Path))
		}
	}
	return effect.Fault{}
}
