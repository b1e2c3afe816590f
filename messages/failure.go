package messages

import "slices"

// Failure returns a fault in the type of result that an actor expects of the effect.
func Failure(effect Effect, f Fault) Result {
	switch effect := effect.(type) {
	case ClaimPorts:
		return PortsClaimed{Fault: f}
	case PrepareAlloc:
		return AllocPrepared{Fault: f}
	case WatchAddress:
		return AddressFound{Fault: f}
	case ListAllocs:
		return AllocsFound{Fault: f}
	case CloseSocket:
		return SocketClosed{Fault: f}
	case NextLaunch:
		return LaunchTimes{Fault: f}
	case StartTask, InspectTask:
		return TaskStarted{Fault: f}
	case WaitTask:
		return TaskExited{Fault: f}
	case RunCheck:
		return Checked{Fault: f}
	case ListServices:
		return ServicesFound{Fault: f}
	case ListChecks:
		return ChecksFound{Fault: f}
	case ReadFacts:
		return Facts{Fault: f}
	case Render:
		return Rendered{Fault: f}
	case Fetch, RenewLease:
		return Fetched{Fault: f}
	case Poll:
		return Polled{Fault: f, Answers: slices.Repeat([]Fetched{{Fault: f}}, len(effect.Deps))}
	case CreateToken, RenewToken:
		return TokenIssued{Fault: f}
	default:
		return Done{Fault: f}
	}
}
