// Package messages is the vocabulary of Troupe's actors: plain values, with no
// behaviour that touches the outside.
//
// Specs (Job and what it holds), statuses and events appear in the embedding
// API and are stable. Commands, effects, results and the messages between actors
// are Troupe's own wiring: they change from release to release, and programs
// must not build on them.
//
// No value here holds a token, a credential, a fetched value or rendered text.
// Those stay in the world and are named by a Secret, a DepID or a Rev. A value
// is never changed once it has been sent, so its maps and slices may be shared.
package messages
