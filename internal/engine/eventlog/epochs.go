package eventlog

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
)

// keptEpochs is how many openings a reader may be away for.
const keptEpochs = 64

// epochs is the record of the openings since which every event has been stored. Removing it takes no
// room on the disk, so that is how a log that cannot write tells the next one that events are missing.
type epochs struct {
	Boot    string // A reboot may lose events that had been written.
	Current string
	Earlier []ended
}

type ended struct {
	Epoch string
	Last  uint64 // the number of its last event
}

// earlierEpochs returns the epochs that an opening in this boot continues, if the log's last event has the number last.
func earlierEpochs(dir, boot string, last uint64) []ended {
	var stored epochs
	text, err := os.ReadFile(filepath.Join(dir, epochsFile))
	if err != nil || json.Unmarshal(text, &stored) != nil || stored.Boot != boot ||
		slices.ContainsFunc(stored.Earlier, func(e ended) bool { return e.Last > last }) {
		return nil
	}
	return append(stored.Earlier[max(len(stored.Earlier)+1-keptEpochs, 0):], ended{stored.Current, last})
}

// save makes a new file, since some file systems flush one that is truncated and written again.
func (e epochs) save(dir string) error {
	text, err := json.Marshal(e)
	if err != nil {
		return err
	}
	forgetEpochs(dir)
	return os.WriteFile(filepath.Join(dir, epochsFile), text, 0o600)
}

func forgetEpochs(dir string) { _ = os.Remove(filepath.Join(dir, epochsFile)) }

// Epoch returns that of this opening.
func (l *Log) Epoch() string { return l.epochs.Current }

// Continues reports whether the log has all that came after an event of an earlier epoch, or else knows how many it lacks.
func (l *Log) Continues(epoch string, seq uint64) bool {
	return slices.ContainsFunc(l.epochs.Earlier, func(e ended) bool { return e.Epoch == epoch && seq <= e.Last })
}
