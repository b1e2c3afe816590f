// Package faults tests the built program on a machine that misbehaves. Running tasks
// must go on, the cause must be shown, and all must recover by itself when the fault ends.
package faults
