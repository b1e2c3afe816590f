// Package crash tests that the built program loses nothing when its processes are
// killed, and that it does not grow over a long run.
package crash
