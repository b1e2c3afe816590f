package renderer

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/troupe/troupe/internal/engine/codec"
)

const (
	protocolVersion = 1
	maxFrame        = 2 * MaxOutput
)

var errFrameSize = errors.New("a message is too large")

// frame is one message, with one field set. On the wire it is the protocol's
// version in one byte, the length in four, and CBOR.
type frame struct {
	// From the agent.
	Job    *Job    `json:",omitempty"`
	Answer *Answer `json:",omitempty"`

	// From the helper. Only a Question gets a reply. Env is sent as each variable is read,
	// so that the agent knows a template's inputs even if the template crashes the helper.
	Question *Question `json:",omitempty"`
	Env      *string   `json:",omitempty"`
	Slow     bool      `json:",omitempty"`
	End      *end      `json:",omitempty"`
}

type end struct {
	Outcome Outcome
	Retire  bool // the helper must not be given another job
}

func writeFrame(w io.Writer, f frame) error {
	body := codec.Marshal(f)
	if len(body) > maxFrame {
		return errFrameSize
	}
	head := binary.BigEndian.AppendUint32([]byte{protocolVersion}, uint32(len(body)))
	_, err := w.Write(append(head, body...))
	return err
}

func readFrame(r io.Reader) (f frame, err error) {
	var head [5]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return f, err
	}
	size := binary.BigEndian.Uint32(head[1:])
	if head[0] != protocolVersion {
		return f, fmt.Errorf("the other side speaks version %d of the protocol, not %d; restart the agent", head[0], protocolVersion)
	}
	if size > maxFrame {
		return f, errFrameSize
	}
	var body bytes.Buffer
	if _, err := io.CopyN(&body, r, int64(size)); err != nil {
		return f, err
	}
	err = codec.Unmarshal(body.Bytes(), &f)
	return f, err
}
