package driver

import (
	"context"
	"time"
)

// Meter is a Driver that can measure its runs. The node calls it only when someone asks for
// usage, with all of the driver's running tasks at once, and works out the rates itself.
type Meter interface {
	// Usage returns what each run uses now, over all of its processes. It leaves out a run that
	// has ended. If it cannot measure some runs, it returns the others along with the error.
	Usage(ctx context.Context, ids []ID) (map[ID]Usage, error)
}

// Usage is what a run uses. Sizes are in bytes, and times count from the run's start.
type Usage struct {
	// Measured says which of the other fields are known.
	Measured Measures

	RSS, Cache, Swap uint64
	// Memory is all that is charged to the run, its cache included, and PeakMemory the most that it has been.
	Memory, PeakMemory uint64
	// MemoryLimit is what Memory is held to, or 0 if that is nothing or not known.
	MemoryLimit uint64

	UserTime, SystemTime time.Duration
	// ThrottledPeriods and ThrottledTime say how often and how long a limit on CPU has held the run back.
	ThrottledPeriods uint64
	ThrottledTime    time.Duration
}

// Measures is a set of the fields of [Usage].
type Measures uint

// The members of Measures.
const (
	MeasuredRSS Measures = 1 << iota
	MeasuredCache
	MeasuredSwap
	MeasuredMemory
	MeasuredPeakMemory
	MeasuredCPU        // UserTime and SystemTime
	MeasuredThrottling // ThrottledPeriods and ThrottledTime
)

// Has reports whether m holds all of those.
func (m Measures) Has(those Measures) bool { return m&those == those }
