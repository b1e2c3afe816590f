package job

import (
	"strings"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

// SavedAlloc is an allocation as its job has saved it, for code that reads a store without running the actors.
type SavedAlloc struct{ record allocRecord }

// ReadAlloc decodes one of a job's saved records. It returns nil for one that is not an allocation's.
func ReadAlloc(name string, saved []byte) (*SavedAlloc, error) {
	if !strings.HasPrefix(name, allocPrefix) {
		return nil, nil
	}
	a := new(SavedAlloc)
	return a, codec.Unmarshal(saved, &a.record)
}

// Assignment returns what the job has decided about it.
func (a *SavedAlloc) Assignment() messages.Assignment { return a.record.Assignment }

// Ended reports whether the job knows of its end.
func (a *SavedAlloc) Ended() bool { return a.record.End != nil }

// KeepsData reports whether it may have the latest sticky data of its index.
func (a *SavedAlloc) KeepsData(group *messages.Group) bool { return a.record.keepsData(group) }

// End returns its record with an end. If it is cut short it counts as stopped, so
// it is replaced at once, whatever its reschedule policy says.
func (a *SavedAlloc) End(end peer.AllocReport, cutShort bool) []byte {
	r := &a.record
	if end.Version, r.End = r.Version, &end; cutShort {
		r.Stop = end.Reason
	}
	return codec.Marshal(r)
}
