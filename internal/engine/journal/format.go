// Package journal records every input of a node's loop with the outputs that it
// caused, and replays such a recording through the actors.
//
// A journal is a directory of segments, each named by the number of its first
// message. A segment is a magic line and then records: a header, a snapshot unless
// the first input is a Boot, and inputs and outputs in turn.
package journal

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// DirName is the name of the journal's directory in a data directory.
const DirName = "journal"

const (
	magic = "troupe journal\n"
	// format changes with the framing or the records of this file. Messages may change freely.
	format = 1
	suffix = ".journal"

	// A frame is the body's length, the kind, the body's checksum, and a checksum of
	// those. The last distinguishes a damaged length from a record that was cut short.
	frameSize = 4 + 1 + 4 + 4
	maxRecord = 256 << 20
)

type kind byte

const (
	headerRecord   kind = 'H'
	snapshotRecord kind = 'S'
	inputRecord    kind = 'I'
	outputsRecord  kind = 'O'
)

type header struct {
	Format  int
	Release string
	First   uint64 // the number of the first message
	// Gap is why messages before this segment may be missing.
	Gap string `json:",omitempty"`
}

type input struct {
	_           struct{} `cbor:",toarray"`
	At          messages.Time
	Request     uint64
	To          peer.Addr
	Incarnation uint64
	Message     codec.Box
}

type output struct {
	_           struct{} `cbor:",toarray"`
	From        peer.Addr
	Incarnation uint64
	Request     uint64
	Value       codec.Box
}

func packInput(in loop.Input) input {
	return input{At: in.At, Request: in.Request, To: in.To, Incarnation: in.Incarnation, Message: codec.Pack(in.Message)}
}

func (in input) open() (loop.Input, error) {
	m, err := in.Message.Message()
	return loop.Input{At: in.At, Request: in.Request, To: in.To, Incarnation: in.Incarnation, Message: m}, err
}

func packOutputs(outputs []loop.Output) []output {
	packed := make([]output, len(outputs))
	for i, out := range outputs {
		if commit, ok := out.Value.(effect.Commit); ok {
			out.Value = hashRecords(commit)
		}
		packed[i] = output{From: out.From, Incarnation: out.Incarnation, Request: out.Request, Value: codec.Pack(out.Value)}
	}
	return packed
}

func (out output) open() (loop.Output, error) {
	value, err := out.Value.Output()
	return loop.Output{From: out.From, Incarnation: out.Incarnation, Request: out.Request, Value: value}, err
}

// hashRecords replaces each record's value by a short hash, which is enough to tell which record differs.
func hashRecords(commit effect.Commit) effect.Commit {
	records := make([]effect.Record, len(commit.Records))
	for i, r := range commit.Records {
		records[i].Key = r.Key
		if r.Value != nil {
			sum := sha256.Sum256(r.Value)
			records[i].Value = sum[:8]
		}
	}
	return effect.Commit{Records: records}
}

func appendRecord(to []byte, k kind, body []byte) []byte {
	start := len(to)
	to = binary.BigEndian.AppendUint32(to, uint32(len(body)))
	to = append(to, byte(k))
	to = binary.BigEndian.AppendUint32(to, crc32.ChecksumIEEE(body))
	to = binary.BigEndian.AppendUint32(to, crc32.ChecksumIEEE(to[start:]))
	return append(to, body...)
}

// segment is a file of a journal.
type segment struct {
	path  string
	first uint64
	size  int64
}

func segmentPath(dir string, first uint64) string {
	return filepath.Join(dir, fmt.Sprintf("%014d%s", first, suffix))
}

// listSegments returns a directory's segments, oldest first.
func listSegments(dir string) (segments []segment, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		first, _ := strconv.ParseUint(strings.TrimSuffix(entry.Name(), suffix), 10, 64)
		path := filepath.Join(dir, entry.Name())
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && path == segmentPath(dir, first) {
			segments = append(segments, segment{path, first, info.Size()})
		}
	}
	return segments, err
}
