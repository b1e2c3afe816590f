package jobspec

import (
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/text/suggest"
	"github.com/troupe/troupe/messages"
)

// signals are those of Linux, whatever system the job is validated on.
var signals = []string{
	"SIGABRT", "SIGALRM", "SIGBUS", "SIGCHLD", "SIGCONT", "SIGFPE", "SIGHUP", "SIGILL", "SIGINT", "SIGIO", "SIGKILL",
	"SIGPIPE", "SIGPROF", "SIGPWR", "SIGQUIT", "SIGSEGV", "SIGSTOP", "SIGSYS", "SIGTERM", "SIGTRAP", "SIGTSTP", "SIGTTIN",
	"SIGTTOU", "SIGURG", "SIGUSR1", "SIGUSR2", "SIGVTALRM", "SIGWINCH", "SIGXCPU", "SIGXFSZ",
}

// compileSignal takes a name in any case, with or without SIG. An empty name stays empty.
func compileSignal(at site, key, given string) messages.Signal {
	if given == "" {
		return ""
	}
	name := "SIG" + strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(given)), "SIG")
	if name == "SIGIOT" {
		name = "SIGABRT"
	}
	if !slices.Contains(signals, name) {
		at.key(key).errorf("%s %q is not the name of a signal%s", key, given, suggest.Hint(name, signals))
	}
	return messages.Signal(name)
}
