// Package mark lets the packages of messages share closed interfaces. A type joins one by
// embedding an empty struct, which adds nothing to its encoding or its documentation.
package mark

// Message is anything that an actor receives.
type Message interface{ isMessage() }

// Output is anything that leaves the loop.
type Output interface{ isOutput() }

// Notice is an Output that gets no answer.
type Notice interface {
	Output
	isNotice()
}

// IsMessage makes a Message of the struct that embeds it.
type IsMessage struct{}

func (IsMessage) isMessage() {}

// IsOutput makes an Output of the struct that embeds it.
type IsOutput struct{}

func (IsOutput) isOutput() {}

// IsNotice makes a Notice of the struct that embeds it.
type IsNotice struct{ IsOutput }

func (IsNotice) isNotice() {}
