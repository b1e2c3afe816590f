package consul

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/internal/text/lazy"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// filteredChecks is the largest number of checks that are requested with a filter. Consul tries
// every term of a filter on every check, so a long one costs more than it saves.
const filteredChecks = 8

// Check is a check as Consul's agent or its catalog reports it.
type Check struct {
	Type, Output string
	Status       messages.CheckStatus
}

// noFailure matches an output that no failed run leaves: none, or that of a success, which a
// restarted agent can load beside the status critical. An alias check quotes another's.
var noFailure = lazy.Regexp(`^(Aliased check ".*" failing: )?($|HTTP \S+ \S+: 2\d\d |(TCP connect|gRPC check) \S+: [Ss]uccess$)`)

// MaybeUnchecked reports whether the check does not pass, yet shows no sign of a failed run.
// That is only a hint: Consul can discard output, and is slow to copy it to the catalog while
// the status stays the same. Scripts and TTL checks give no hint, since they may fail without any output.
func (c Check) MaybeUnchecked() bool {
	return c.Status != messages.Passing && slices.Contains([]string{"http", "tcp", "grpc", "alias"}, c.Type) && noFailure().MatchString(c.Output)
}

func (w *World) readChecks(ctx context.Context, ids ...string) (map[string]Check, effect.Fault) {
	var terms []string
	if len(ids) <= filteredChecks {
		for _, id := range ids {
			terms = append(terms, "CheckID == "+strconv.Quote(id))
		}
	}
	all, err := w.api.Agent().ChecksWithFilterOpts(strings.Join(terms, " or "), queryOptions(ctx))
	checks := map[string]Check{}
	for _, id := range ids {
		if c := all[id]; c != nil {
			checks[id] = Check{c.Type, c.Output, messages.CheckStatus(c.Status)}
		}
	}
	return checks, w.client.Classify(err)
}

func (w *World) listChecks(ctx context.Context, ids []string) effect.ChecksFound {
	checks, fault := w.readChecks(ctx, ids...)
	if !fault.OK() {
		return effect.ChecksFound{Fault: fault}
	}
	found := effect.ChecksFound{Checks: map[string]messages.CheckStatus{}, Reconnects: w.client.connections.reconnects.Load()}
	outputs := map[string]string{}
	for _, id := range ids {
		check, ok := checks[id]
		if !ok {
			continue
		}
		if found.Checks[id] = check.Status; check.MaybeUnchecked() {
			found.MaybeUnchecked = append(found.MaybeUnchecked, id)
		} else if check.Status != messages.Passing {
			outputs[id] = check.Output
		}
	}
	w.outputs.Store(&outputs)
	return found
}

// cutAt is the length at which the node cuts off the end of an output, and Consul by default the start of a response.
// It allows for a character that the cut has split.
const cutAt = 4<<10 - utf8.UTFMax

// CheckOutput returns the latest output of a check that the node runs, or of one that fails in Consul, without the allocation's secrets.
func (w *World) CheckOutput(alloc messages.AllocID, id string) string {
	// What a cut has left of a secret cannot be recognised, so the word at a cut goes too.
	inWord := func(r rune) bool { return !unicode.IsSpace(r) && r != '"' }
	output := w.config.Host.CheckOutput(id)
	if len(output) >= cutAt {
		return strings.TrimRightFunc(w.redact(alloc, output), inWord) + "..."
	}
	if outputs := w.outputs.Load(); output == "" && outputs != nil {
		output = (*outputs)[id]
	}
	if request, response, _ := strings.Cut(output, " Output: "); len(response) >= cutAt {
		return w.redact(alloc, request) + " Output: ..." + strings.TrimLeftFunc(w.redact(alloc, response), inWord)
	}
	return w.redact(alloc, output)
}

func (w *World) redact(alloc messages.AllocID, output string) string {
	if output == "" {
		return ""
	}
	output = w.client.secrets.Redact(output)
	for _, secrets := range w.config.Secrets {
		output = secrets.RedactAlloc(alloc, output)
	}
	return output
}

func (w *World) readCheckOutput(e effect.ReadCheckOutput) effect.CheckOutput {
	line := strings.Join(strings.Fields(w.CheckOutput(e.Alloc, e.ID)), " ")
	if len(line) > effect.MaxCheckOutput {
		line = line[:effect.MaxCheckOutput-len("...")] + "..."
	}
	return effect.CheckOutput{Output: strings.ToValidUTF8(line, "")}
}

func (w *World) updateCheck(ctx context.Context, e effect.UpdateCheck) effect.Fault {
	update := Check{Status: e.Status}
	if e.Status == "" {
		checks, fault := w.readChecks(ctx, e.ID)
		if !fault.OK() {
			return fault
		}
		if update = checks[e.ID]; update.Status == "" {
			return w.client.fault(effect.NotFound, "Consul at %s has no check %s", w.client.address, e.ID)
		}
	} else {
		update.Output = w.client.secrets.Redact(w.config.Host.CheckOutput(e.ID))
	}
	err := w.api.Agent().UpdateTTLOpts(e.ID, update.Output, string(update.Status), (&api.QueryOptions{Token: w.tokenOfService(e.Service)}).WithContext(ctx))
	fault := w.client.Classify(err)
	if consulSaid(err, "Unknown check", "does not have associated TTL") {
		fault.Kind = effect.NotFound
	}
	return fault
}
