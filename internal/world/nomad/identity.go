package nomad

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/world/nomad/rpc"
	"github.com/troupe/troupe/messages"
)

// WorkloadToken is a signed identity of a task or of a service, or a token that a task has presented.
type WorkloadToken string

// Workload names one identity of a task or of a service, in the servers' terms.
type Workload struct {
	AllocID            messages.AllocID
	IdentityName       string
	WorkloadIdentifier string // the task's name, or the service's
	WorkloadType       WorkloadType
	// InterpolatedWorkloadIdentifier is a service's name with its references resolved.
	InterpolatedWorkloadIdentifier string `codec:",omitempty"`
}

// WorkloadType says what a Workload is.
type WorkloadType int

// The types.
const (
	TaskWorkload WorkloadType = iota
	ServiceWorkload
)

// ErrNoIdentity says that the servers sign no such identity: the job has none of that name, or they are older than Nomad 1.7.
var ErrNoIdentity = errors.New("the servers sign no such identity")

// Sign has the servers sign an identity other than a task's default one. A zero time means that it does not expire.
func (w *World) Sign(ctx context.Context, workload Workload) (WorkloadToken, time.Time, error) {
	request := struct {
		NodeRequest
		Identities []Workload
	}{w.asNode(), []Workload{workload}}
	var answer struct {
		SignedIdentities []struct {
			JWT        WorkloadToken
			Expiration time.Time
		}
		Rejections []struct{ Reason string }
	}
	err := w.call(ctx, callTimeout, "Alloc.SignIdentities", request, &answer)
	switch {
	case lacksMethod(err):
		return "", time.Time{}, ErrNoIdentity
	case err != nil:
		return "", time.Time{}, err
	case len(answer.Rejections) > 0:
		return "", time.Time{}, fmt.Errorf("%w: %s", ErrNoIdentity, answer.Rejections[0].Reason)
	case len(answer.SignedIdentities) == 0:
		return "", time.Time{}, ErrNoIdentity
	}
	return answer.SignedIdentities[0].JWT, answer.SignedIdentities[0].Expiration, nil
}

// lacksMethod reports whether an error says that the server's version does not have a call.
func lacksMethod(err error) bool {
	refusal, ok := errors.AsType[rpc.Error](err)
	return ok && strings.Contains(string(refusal), "can't find method")
}
