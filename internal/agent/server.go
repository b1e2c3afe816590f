package agent

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/agent/config"
	"github.com/troupe/troupe/internal/sys/sock"
	"github.com/troupe/troupe/internal/version"
)

const (
	// closeTimeout bounds the last writes of a node that closes and leaves its tasks running.
	closeTimeout = 30 * time.Second
	// drainTimeout is how long requests in flight may delay a stop.
	drainTimeout = 2 * time.Second
)

// server is the API on its listeners.
type server struct {
	url            string
	servers        []*http.Server
	listeners      []net.Listener
	requests       context.Context
	cancelRequests context.CancelFunc
	log            zerolog.Logger
}

func serve(node *troupe.Node, config config.Config, log zerolog.Logger) (*server, error) {
	s := &server{log: log}
	s.requests, s.cancelRequests = context.WithCancel(context.Background())
	handler := api.New(node, api.Options{Version: version.String(), Logger: log})
	// TCP comes first, so that whoever finds the socket finds the token and the port too.
	if config.HTTP.Address != "" {
		token, err := loadToken(filepath.Join(config.Node.DataDir, TokenName))
		if err != nil {
			return nil, err
		}
		listener, url, err := listenTCP(config.HTTP)
		if err != nil {
			return nil, err
		}
		s.url = url
		s.start(listener, api.RequireToken(token, handler))
	}
	listener, err := sock.Listen(filepath.Join(config.Node.DataDir, SocketName))
	if err != nil {
		s.close()
		return nil, fmt.Errorf("cannot make the API's socket: %w", err)
	}
	s.start(listener, handler)
	return s, nil
}

func listenTCP(config config.HTTP) (listener net.Listener, url string, err error) {
	// Each handshake reads the files, so a renewed certificate needs no restart.
	certificate := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(config.CertFile, config.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("the API's certificate %s with key %s: %w", config.CertFile, config.KeyFile, err)
		}
		return &pair, nil
	}
	if config.CertFile != "" {
		if _, err := certificate(nil); err != nil {
			return nil, "", err
		}
	}
	if listener, err = net.Listen("tcp", config.Address); err != nil {
		return nil, "", fmt.Errorf("cannot serve the API: %w; choose another address with --http", err)
	}
	if config.CertFile == "" {
		return listener, "http://" + listener.Addr().String(), nil
	}
	return tls.NewListener(listener, &tls.Config{GetCertificate: certificate}), "https://" + listener.Addr().String(), nil
}

func (s *server) start(listener net.Listener, handler http.Handler) {
	server := &http.Server{
		Handler:           handler,
		BaseContext:       func(net.Listener) context.Context { return s.requests },
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    256 << 10,
		ErrorLog:          slog.NewLogLogger(zerolog.NewSlogHandler(s.log), slog.LevelWarn),
	}
	s.servers, s.listeners = append(s.servers, server), append(s.listeners, listener)
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.log.Error().Err(err).Stringer("address", listener.Addr()).Msg("the API no longer answers")
		}
	}()
}

// close ends streams and blocking queries, and lets their responses be sent.
func (s *server) close() {
	s.cancelRequests()
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	for i, server := range s.servers {
		if server.Shutdown(ctx) != nil {
			server.Close()
		}
		s.listeners[i].Close() // in case Serve had not begun
	}
}
