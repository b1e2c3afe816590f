// Package explain puts the state of jobs, allocations and tasks into plain words.
package explain

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/messages"
)

// Ports lists an allocation's ports, as in: http 127.0.0.1:20001, db 127.0.0.1:20002 -> 5432.
func Ports(p messages.Placement) string {
	ports := make([]string, len(p.Ports))
	for i, port := range p.Ports {
		ports[i] = port.Label + " " + net.JoinHostPort(port.IP, strconv.Itoa(port.Port))
		if port.To != port.Port && port.To > 0 {
			ports[i] += fmt.Sprintf(" -> %d", port.To)
		}
	}
	return strings.Join(ports, ", ")
}

// JobType is a job's type, or the way in which it launches children.
func JobType(job api.Job) string {
	switch {
	case job.Parent == "" && job.Parameterized:
		return "parameterized"
	case job.Periodic:
		return "periodic"
	default:
		return string(job.Type)
	}
}

// Ago says roughly how long before now something was, as in "3m ago".
func Ago(then messages.Time, now time.Time) string {
	const day = 24 * time.Hour
	switch age := max(now.Sub(then.Std()), 0); {
	case then == 0:
		return ""
	case age < 2*time.Minute:
		return fmt.Sprintf("%ds ago", age/time.Second)
	case age < 2*time.Hour:
		return fmt.Sprintf("%dm ago", age/time.Minute)
	case age < 2*day:
		return fmt.Sprintf("%dh ago", age/time.Hour)
	default:
		return fmt.Sprintf("%dd ago", age/day)
	}
}

// Count gives a number with its noun, as in "1 job" and "2 jobs".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
