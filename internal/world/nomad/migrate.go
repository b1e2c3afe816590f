package nomad

import (
	"bytes"
	"context"
	"crypto/hmac"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/crypto/blake2b"

	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const (
	// snapshotSilence is how long another node may send nothing, and snapshotTimeout how long it may take in all.
	snapshotSilence = time.Minute
	snapshotTimeout = 6 * time.Hour
)

// ErrMigrateToken refuses a request for a snapshot.
var ErrMigrateToken = errors.New("the request does not have the allocation's migrate token")

var errSilent = errors.New("its node has stopped sending")

// Snapshot returns the directory of an allocation to the holder of its migrate token. The servers make
// that from this node's secret, with or without ACLs, and give it only to the node of the allocation's successor.
func (w *World) Snapshot(id messages.AllocID, token string) (allocdir.Alloc, error) {
	mac, err := blake2b.New512([]byte(w.credentials.get().Secret))
	if err != nil {
		return allocdir.Alloc{}, err
	}
	mac.Write([]byte(id))
	if !hmac.Equal([]byte(token), []byte(base64.URLEncoding.EncodeToString(mac.Sum(nil)))) {
		return allocdir.Alloc{}, ErrMigrateToken
	}
	return allocdir.Dir(w.config.Node.AllocDir).Alloc(id), nil
}

// faultError carries a fault through code that knows only errors.
type faultError struct{ effect.Fault }

func (e faultError) Error() string { return e.Text }

func (w *World) migrateData(ctx context.Context, e effect.MigrateData) effect.Fault {
	dir := allocdir.Dir(w.config.Node.AllocDir).Alloc(e.Alloc)
	if err := dir.Prepare(); err != nil {
		return effect.Faultf(effect.NodeTrouble, "%s", err)
	}
	ctx, cancel := context.WithTimeout(ctx, snapshotTimeout)
	defer cancel()
	err := dir.Receive(e.From, e.Tasks, func() (io.ReadCloser, error) {
		source, fault := w.findSnapshot(ctx, e)
		if fault.Kind == effect.Failed { // A server's error of unknown kind does not say that the data is gone.
			fault.Kind = effect.Unreachable
		}
		if !fault.OK() {
			return nil, faultError{fault}
		}
		return w.openSnapshot(ctx, source, e.From)
	})
	if known, ok := errors.AsType[faultError](err); ok {
		return known.Fault
	} else if errors.Is(err, allocdir.ErrSnapshot) {
		return effect.Faultf(effect.Fatal, "%s", err)
	} else if err != nil {
		return effect.Faultf(effect.Unreachable, "the transfer broke off: %s", withoutAddresses(err))
	}
	if err := dir.InheritReceived(); err != nil {
		return effect.Faultf(effect.NodeTrouble, "%s", err)
	}
	return effect.Fault{}
}

// snapshotSource is the node that has an allocation's data.
type snapshotSource struct {
	Name, Status, HTTPAddr string
	TLSEnabled             bool

	token string
}

// findSnapshot asks the leader each time. So no token is kept, and a node that has come back with another address is found.
func (w *World) findSnapshot(ctx context.Context, e effect.MigrateData) (snapshotSource, effect.Fault) {
	request := struct {
		NodeRequest
		AllocID  messages.AllocID
		NodeID   string
		SecretID nodeToken `codec:",omitempty"`
	}{NodeRequest: w.asNode(), AllocID: e.From}
	var previous struct{ Alloc *struct{ NodeID string } }
	if err := w.call(ctx, callTimeout, "Alloc.GetAlloc", request, &previous); err != nil {
		return snapshotSource{}, w.Fault(err)
	} else if previous.Alloc == nil || previous.Alloc.NodeID == w.config.Node.ID {
		return snapshotSource{}, effect.Faultf(effect.NotFound, "it has been collected")
	}

	var found struct{ Node *snapshotSource }
	request.NodeID = previous.Alloc.NodeID
	switch err := w.call(ctx, callTimeout, "Node.GetNode", request, &found); {
	case err != nil:
		return snapshotSource{}, w.Fault(err)
	case found.Node == nil:
		return snapshotSource{}, effect.Faultf(effect.NotFound, "its node has left the cluster")
	case found.Node.Status == "down" || found.Node.Status == "disconnected":
		return snapshotSource{}, effect.Faultf(effect.NotFound, "its node %s is %s", found.Node.Name, found.Node.Status)
	case found.Node.HTTPAddr == "":
		return snapshotSource{}, effect.Faultf(effect.NotFound, "its node %s has no HTTP address; a Troupe node needs http.address to hand data on", found.Node.Name)
	}

	var list struct{ MigrateTokens map[messages.AllocID]string }
	request.NodeID, request.SecretID = w.config.Node.ID, w.credentials.get().Secret
	if err := w.call(ctx, callTimeout, "Node.GetClientAllocs", request, &list); err != nil {
		return snapshotSource{}, w.Fault(err)
	}
	if found.Node.token = list.MigrateTokens[e.Alloc]; found.Node.token == "" {
		return snapshotSource{}, effect.Faultf(effect.NotFound, "the servers give no migrate token for it")
	}
	return *found.Node, effect.Fault{}
}

func (w *World) openSnapshot(ctx context.Context, source snapshotSource, id messages.AllocID) (_ io.ReadCloser, err error) {
	fail := func(kind effect.FaultKind, format string, args ...any) error {
		text := strings.ReplaceAll(fmt.Sprintf(format, args...), source.token, "TOKEN")
		return faultError{effect.Faultf(kind, "its node %s at %s %s", source.Name, source.HTTPAddr, text)}
	}
	target := url.URL{Scheme: "http", Host: source.HTTPAddr, Path: "/v1/client/allocation/" + string(id) + "/snapshot"}
	transport := &http.Transport{DialContext: w.config.LinkLocal.DialContext, DisableKeepAlives: true, DisableCompression: true}
	if source.TLSEnabled {
		if transport.TLSClientConfig, err = w.config.TLS(ClientName(w.config.Node.Region)); err != nil {
			return nil, err
		} else if transport.TLSClientConfig == nil {
			return nil, fail(effect.Fatal, "serves TLS, and this node has no cluster.ca_file to verify that with")
		}
		target.Scheme = "https"
	}
	ctx, cancel := context.WithCancelCause(ctx)
	body := &timedBody{cancel: cancel, silence: time.AfterFunc(snapshotSilence, func() { cancel(errSilent) }), ReadCloser: http.NoBody}
	defer func() {
		if err != nil {
			body.Close()
		}
	}()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, fail(effect.Fatal, "has no valid address")
	}
	request.Header.Set("X-Nomad-Token", source.token)
	response, err := transport.RoundTrip(request) //nolint:bodyclose // body does. And unlike a client, this takes the token along no redirect.
	if err != nil {
		return nil, fail(effect.Unreachable, "is unreachable: %s", withoutAddresses(err))
	}
	if body.ReadCloser = response.Body; response.StatusCode == http.StatusOK {
		return body, nil
	}
	kind := effect.Failed
	if response.StatusCode >= 500 || response.StatusCode == http.StatusTooManyRequests {
		kind = effect.Unreachable
	}
	reason, _ := io.ReadAll(io.LimitReader(body, 256))
	return nil, fail(kind, "answers with status %d: %q", response.StatusCode, bytes.TrimSpace(reason))
}

// withoutAddresses gives the same failure the same text each time.
func withoutAddresses(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}

// timedBody ends a request whose answer stalls.
type timedBody struct {
	io.ReadCloser
	silence *time.Timer
	cancel  context.CancelCauseFunc
}

func (b *timedBody) Read(p []byte) (int, error) {
	b.silence.Reset(snapshotSilence)
	return b.ReadCloser.Read(p)
}

func (b *timedBody) Close() error {
	b.silence.Stop()
	b.cancel(nil)
	return b.ReadCloser.Close()
}
