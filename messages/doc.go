// Package messages holds the values that the embedding API shows: job specs, statuses and
// events. They are plain data, and stable from release to release.
//
// The packages below it are Troupe's own wiring, which programs must not build on:
// command has the requests that enter a node, peer what its actors tell each other, and
// effect what they ask of the world.
//
// No value in any of them holds a token, a credential, a fetched value or rendered text.
// Those stay in the world, and messages refer to them by handle or by hash. A value
// is never changed once it has been sent, so its maps and slices may be shared.
package messages

import "github.com/troupe/troupe/messages/internal/mark"

type notice = mark.IsNotice
