package run

import (
	"math/rand/v2"
	"time"
)

// rng is one stream of a seed's random choices. Each fault has its own, so that leaving
// one out changes no other.
type rng struct{ *rand.Rand }

func newRNG(seed, stream uint64) rng {
	// Neighbouring seeds must not begin alike.
	return rng{rand.New(rand.NewPCG(seed*0x9e3779b97f4a7c15+stream, (stream+1)*0xbf58476d1ce4e5b9+seed))}
}

// oneIn is true once in n calls.
func (d rng) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d rng) upTo(limit time.Duration) time.Duration { return time.Duration(d.Int64N(int64(limit))) }

// millis picks one of some durations.
func (d rng) millis(choices ...int) time.Duration {
	return time.Duration(pick(d, choices...)) * time.Millisecond
}

// pick returns one of the choices, or the zero value if there is none.
func pick[T any](d rng, choices ...T) (choice T) {
	if len(choices) == 0 {
		return choice
	}
	return choices[d.IntN(len(choices))]
}
