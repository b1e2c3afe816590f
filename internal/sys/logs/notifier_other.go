//go:build !linux

package logs

import "os"

// Without inotify there is no notifier, and readers poll.
type notifier struct{}

func newNotifier(func(int, string)) *notifier { return nil }

func (*notifier) add(*os.Root) int { return -1 }
func (*notifier) remove(int)       {}
func (*notifier) close()           {}
