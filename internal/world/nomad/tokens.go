package nomad

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/troupe/troupe/internal/world/nomad/rpc"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// VaultGrant returns what a task gets its Vault token with: a signed identity if its job has one, and
// else a token that the servers have made and wrapped. Nomad 1.7 to 1.9 have both ways.
func (w *World) VaultGrant(ctx context.Context, task messages.TaskRef) (jwt, wrapping string, _ effect.Fault) {
	signed, _, err := w.Sign(ctx, Workload{AllocID: task.Alloc, IdentityName: messages.VaultIdentity, WorkloadIdentifier: task.Name})
	if !errors.Is(err, ErrNoIdentity) {
		return string(signed), "", w.tokenFault("sign its Vault identity", err)
	}
	wrapping, deriveErr := w.derive(ctx, "Node.DeriveVaultToken", task)
	if lacksMethod(deriveErr) {
		return "", "", effect.Faultf(effect.Fatal, "%s; give the task an identity named %q, or set vault.default_identity on the servers", err, messages.VaultIdentity)
	}
	return "", wrapping, w.tokenFault("derive its Vault token", deriveErr)
}

// SignForConsul signs the identity of a task, or of a service that is registered under this name.
func (w *World) SignForConsul(ctx context.Context, task messages.TaskRef, login messages.ConsulLogin, service string) (jwt string, _ effect.Fault) {
	workload := Workload{AllocID: task.Alloc, IdentityName: login.Identity, WorkloadIdentifier: task.Name}
	if login.Service != "" {
		workload.WorkloadType, workload.WorkloadIdentifier, workload.InterpolatedWorkloadIdentifier = ServiceWorkload, login.Service, service
	}
	signed, _, err := w.Sign(ctx, workload)
	return string(signed), w.tokenFault("sign the identity "+login.Identity, err)
}

// DeriveConsulToken has the servers make a Connect task's token. It is empty from Nomad 1.10 on, where they make none.
func (w *World) DeriveConsulToken(ctx context.Context, task messages.TaskRef) (string, effect.Fault) {
	token, err := w.derive(ctx, "Node.DeriveSIToken", task)
	if lacksMethod(err) {
		return "", effect.Fault{}
	}
	return token, w.tokenFault("derive its Consul token", err)
}

// derive asks for a token that the servers make with their own, and revoke when the allocation ends.
func (w *World) derive(ctx context.Context, method string, task messages.TaskRef) (string, error) {
	request := struct {
		NodeRequest
		NodeID   string
		SecretID nodeToken
		AllocID  messages.AllocID
		Tasks    []string
	}{w.asNode(), w.config.Node.ID, w.credentials.get().Secret, task.Alloc, []string{task.Name}}
	var answer struct {
		Tasks, Tokens map[string]string // Vault's, and Consul's
		Error         struct {
			Err         string
			Recoverable bool
		}
	}
	err := w.call(ctx, callTimeout, method, request, &answer)
	switch token := cmp.Or(answer.Tasks[task.Name], answer.Tokens[task.Name]); {
	case err != nil:
		return "", err
	case answer.Error.Recoverable:
		return "", errors.New(answer.Error.Err)
	case token == "":
		return "", rpc.Error(cmp.Or(answer.Error.Err, "the answer holds no token"))
	default:
		return token, nil
	}
}

func (w *World) tokenFault(what string, err error) effect.Fault {
	fault := w.Fault(err)
	if errors.Is(err, ErrNoIdentity) {
		fault.Kind = effect.Failed
	}
	if !fault.OK() {
		fault.Text = "Nomad's servers did not " + what + ": " + strings.Join(strings.Fields(fault.Text), " ")
	}
	return fault
}
