// Package rpc speaks the protocol between a Nomad client and its servers: msgpack values in yamux
// streams, over one TCP connection on which either side may call the other.
//
// The protocol has no public specification. Structs travel as maps by field name, in which
// unknown keys are ignored and missing ones are zero, so one struct serves several versions.
package rpc

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"reflect"
	"sync"
	"time"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/yamux"
)

// The first byte of a connection or of a stream says what follows.
const (
	ModeCall      byte = 0x01
	modeTLS       byte = 0x04
	ModeStreaming byte = 0x05
	modeMultiplex byte = 0x06
)

var handle = sync.OnceValue(func() *codec.MsgpackHandle {
	h := new(codec.MsgpackHandle)
	h.RawToString, h.TimeNotBuiltin = true, true
	h.MapType, h.TypeInfos = reflect.TypeFor[map[string]any](), codec.NewTypeInfos([]string{"codec"})
	return h
})

// Raw is a value that is yet to be decoded.
type Raw = codec.Raw

// Unmarshal decodes a Raw.
func Unmarshal[T any](raw Raw, into *T) error {
	return codec.NewDecoderBytes(raw, handle()).Decode(into)
}

// Stream is one exchange. One goroutine may read while another writes.
type Stream struct {
	net.Conn
	reader  *bufio.Reader
	decoder *codec.Decoder
}

// NewStream wraps a connection.
func NewStream(conn net.Conn) *Stream {
	reader := bufio.NewReader(conn)
	return &Stream{conn, reader, codec.NewDecoder(reader, handle())}
}

// Mode reads the first byte of a stream that a server has opened.
func (s *Stream) Mode() (byte, error) { return s.reader.ReadByte() }

// Receive decodes the next value, into a pointer.
func (s *Stream) Receive(into any) error { return s.decoder.Decode(into) }

// Send writes values in one piece.
func (s *Stream) Send(values ...any) error { return s.send(nil, values...) }

func (s *Stream) send(data []byte, values ...any) error {
	for _, value := range values {
		var encoded []byte
		if err := codec.NewEncoderBytes(&encoded, handle()).Encode(value); err != nil {
			return err
		}
		data = append(data, encoded...)
	}
	_, err := s.Write(data)
	return err
}

// Header comes before the argument of a call, and before its result.
type Header struct {
	ServiceMethod string
	Seq           uint64
	Error         string `codec:",omitempty"`
}

// Error is a server's refusal. It is only a text, to which each server on the way may add.
type Error string

func (e Error) Error() string { return string(e) }

// Conn is a connection to one server. It is safe for concurrent use.
type Conn struct {
	session *yamux.Session
	serving sync.WaitGroup
}

// Dial connects within ctx, with TLS unless secure is nil. Each stream that the server opens is given to
// serve, on a goroutine of its own and with a context that ends with the connection. It is closed afterwards.
func Dial(ctx context.Context, address string, secure *tls.Config, serve func(context.Context, *Stream)) (*Conn, error) {
	tcp, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	session, err := multiplex(ctx, tcp, secure)
	if err != nil {
		tcp.Close()
		return nil, err
	}
	c := &Conn{session: session}
	c.serving.Go(func() {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		for {
			stream, err := session.Accept()
			if err != nil {
				return
			}
			c.serving.Go(func() {
				defer stream.Close()
				serve(ctx, NewStream(stream))
			})
		}
	})
	return c, nil
}

func multiplex(ctx context.Context, conn net.Conn, secure *tls.Config) (*yamux.Session, error) {
	if secure != nil {
		if _, err := conn.Write([]byte{modeTLS}); err != nil {
			return nil, err
		}
		client := tls.Client(conn, secure)
		if err := client.HandshakeContext(ctx); err != nil {
			return nil, fmt.Errorf("TLS: %w", err)
		}
		conn = client
	}
	if _, err := conn.Write([]byte{modeMultiplex}); err != nil {
		return nil, err
	}
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard // Each call reports what has gone wrong.
	return yamux.Client(conn, config)
}

// Close ends the connection, and every call on it.
func (c *Conn) Close() { c.session.Close() }

// Wait returns once the connection has ended, and every serve has returned.
func (c *Conn) Wait() { c.serving.Wait() }

// Call makes one call, and decodes its result into a pointer. An error that is no [Error] is one of the connection.
func (c *Conn) Call(ctx context.Context, method string, argument, result any) error {
	// A write to a server that has stalled blocks for longer than ctx may allow.
	answer := make(chan error, 1)
	var raw Raw
	go func() { answer <- c.exchange(ctx, method, argument, &raw) }()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case err := <-answer:
		if err != nil {
			return cmp.Or(ctx.Err(), err)
		}
	}
	if err := codec.NewDecoderBytes(raw, handle()).Decode(result); err != nil && len(raw) > 0 {
		return Error(fmt.Sprintf("the answer to %s is not understood: %v", method, err))
	}
	return nil
}

func (c *Conn) exchange(ctx context.Context, method string, argument any, result *Raw) error {
	conn, err := c.session.OpenStream()
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	stream, header := NewStream(conn), Header{ServiceMethod: method}
	if err := stream.send([]byte{ModeCall}, header, argument); err != nil {
		return err
	}
	if err := stream.Receive(&header); err != nil {
		return err
	}
	if header.Error != "" {
		return Error(header.Error)
	}
	return stream.Receive(result)
}
