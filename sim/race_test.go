//go:build race

package sim_test

// The race detector makes a run ten times as slow. CI runs the whole sweep without it.
const defaultSeeds = 100
