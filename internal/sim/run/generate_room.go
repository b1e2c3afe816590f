package run

import "github.com/troupe/troupe/messages"

// crowd leaves some nodes with too little room for their jobs: of memory, on a volume, or by distinct_hosts.
// It reports whether this is one of them.
func crowd(d rng, node *messages.Node, jobs []*messages.Job) bool {
	if !d.oneIn(6) {
		return false
	}
	node.MemoryMB = pick(d, 0, 128, 192, 256, 400)
	distinct := messages.Constraint{Operator: "distinct_hosts"}
	for _, job := range jobs {
		if d.oneIn(8) {
			job.Constraints = append(job.Constraints, distinct)
		}
		for i := range job.Groups {
			switch g := &job.Groups[i]; d.IntN(6) {
			case 0:
				g.Constraints = append(g.Constraints, distinct)
			case 1, 2:
				g.Volumes = []messages.Volume{{Name: "data", Source: "data", SingleWriter: !d.oneIn(4)}}
			}
		}
		withSpecID(job)
	}
	return true
}
