// Package jobs tests each feature of a job file on the built program, with real processes.
package jobs
