// Package backend defines what a troupe.Node runs on. There are two backends: the real
// machine, in internal/live, and the simulated one, in package sim. The checks of
// arguments and the admission of jobs are in troupe.Node, and so are the same on both.
package backend

import (
	"context"

	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// Backend runs a node's actors and holds its state. It is safe for concurrent use.
type Backend interface {
	// View holds the statuses and events that the actors have published.
	View() *view.View
	// Info describes the node. With a job, it describes the node as that job would find
	// it, because a simulated node may create the host volumes and networks that a job asks for.
	Info(job *messages.Job) messages.Node
	// Fingerprint asks Consul, Vault and the drivers now, and reads the machine's disk and network.
	Fingerprint(context.Context) Fingerprint
	// ConsulVersion asks the node's Consul for its version, which names its edition too, as in 1.21.5+ent.
	ConsulVersion(context.Context) (string, error)
	// Secrets turns credentials into the handles that the actors get.
	Secrets() *secret.Store
	// Source returns the [Attachments.Source] of a spec, or nil.
	Source(messages.SpecID) ([]byte, error)
	Variables() *variables.Store
	// VariableChanged is called after each write to Variables.
	VariableChanged(namespace, path string)

	// Call sends a command to the actors and waits for the reply. The attachments may be nil.
	Call(context.Context, command.Command, *Attachments) (command.Reply, error)
	// Wait calls done now and whenever the view may have changed, until done returns true or
	// an error, the context ends or the backend stops. In a simulation, time passes meanwhile.
	Wait(ctx context.Context, done func() (bool, error)) error

	// Done is closed when the backend has stopped. From then on, Err returns a [command.ErrClosed].
	Done() <-chan struct{}
	Err() error
	// Close frees everything. It is called once, after the actors have shut down in that mode.
	Close(context.Context, command.ShutdownMode) error
}

// Fingerprint is a troupe.Fingerprint, whose attributes still have the last answers of the sources that are unhealthy.
type Fingerprint struct {
	Info      messages.Node
	Interface string
	Unhealthy map[string]string
}

// Attachments are stored with the job spec that a command creates, but never reach the
// actors or the journal.
type Attachments struct {
	Spec        messages.SpecID
	Source      []byte                     // the job in Nomad's terms, as JSON
	Credentials map[messages.Secret]string // by handle
}
