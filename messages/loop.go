package messages

// Addr is an actor's path in the tree, such as node/job:default:web.
type Addr string

// The addresses that every node has.
const (
	NodeAddr   Addr = "node"
	ConsulAddr Addr = "node/consul"
	VaultAddr  Addr = "node/vault"
)

// Started is the first message of every incarnation of an actor: after a spawn,
// a panic or a restart of the agent alike.
type Started struct{ message }

// Timer says that a time which the actor set has come.
type Timer struct {
	message
	Slot string
}

// Gone says that a watched actor has stopped, or that a child has used up its
// restart budget. It is not sent for a child that its parent stopped.
type Gone struct {
	message
	Who Addr
}

// InjectPanic makes an actor panic, to test recovery. It is an input like any
// other, so that a run with panics replays.
type InjectPanic struct {
	message
	// After counts the handler calls from now; the one that reaches it panics.
	After int
	// Late lets the handler finish first, so that its effects are out.
	Late bool `json:",omitempty"`
}

// Inputs returns one value of every type that can enter the loop or stand
// between two actors, for codecs.
func Inputs() []Message {
	return append([]Message{
		Boot{}, Timer{}, InjectPanic{}, Progress{},

		Submit{}, StopJob{}, RetryFailed{}, Revert{}, Promote{}, FailDeployment{}, SetHealth{}, Dispatch{},
		Place{}, StopAlloc{}, Restart{}, SendSignal{}, Suspend{},

		Done{}, PortsClaimed{}, AllocPrepared{}, AddressFound{}, AllocsFound{}, SocketClosed{}, LaunchTimes{},
		TaskStarted{}, TaskExited{}, Checked{}, ServicesFound{}, ChecksFound{}, Facts{},
		Rendered{}, Fetched{}, Polled{}, TokenIssued{},

		Started{}, Gone{},
	}, peers()...)
}

// Outputs returns one value of every type that can leave the loop, for codecs.
func Outputs() []Output {
	return []Output{
		Commit{}, Cancel{}, Reply{}, Event{}, Forget{}, Removed{},
		JobStatus{}, AllocStatus{}, TaskStatus{}, ServicesStatus{}, ConsulStatus{}, VaultStatus{}, StoreStatus{},

		ClaimPorts{}, InheritData{}, PrepareAlloc{}, ReleaseAlloc{}, RemoveAlloc{}, ListAllocs{}, WatchNetwork{}, WatchAddress{}, CheckAddress{},
		OpenSocket{}, WatchSocket{}, CloseSocket{}, NextLaunch{},

		PrepareTask{}, FetchArtifact{}, StartTask{}, InspectTask{}, WaitTask{}, SignalTask{},
		KillTask{}, RemoveRun{}, RunScript{}, RunCheck{}, ProbeEnvoy{}, CheckStart{}, CheckNode{},

		RegisterService{}, DeregisterService{}, ListServices{}, ListChecks{}, UpdateCheck{},
		WriteConfigEntry{}, ReadFacts{}, CreateIdentity{}, RevokeIdentity{}, Bootstrap{},

		Render{}, Fetch{}, Poll{}, CreateToken{}, RenewToken{}, WriteToken{}, RevokeToken{}, RenewLease{},
	}
}
