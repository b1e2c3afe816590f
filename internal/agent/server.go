package agent

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path"
	"path/filepath"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/troupe/troupe/internal/agent/access"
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

// listen serves the API and the web page on the socket and, if the config asks for it, on TCP.
func (a *Agent) listen(config config.Config) (err error) {
	var token string
	if config.HTTP.Address != "" {
		if token, err = loadToken(filepath.Join(config.Node.DataDir, TokenName)); err != nil {
			return err
		}
	}
	if a.tokens, err = access.OpenTokens(filepath.Join(config.Node.DataDir, TokensName), token); err != nil {
		return err
	}
	a.gate = a.newGate(config.Node.DataDir)
	handler := api.New(a.Node, api.Options{Version: version.String(), Logger: a.log, Tokens: a.tokens, Issuer: config.Node.Identity.Issuer, NewLink: func(r *http.Request, scope string) api.Link {
		return a.newLink(r, scope, config.HTTP)
	}})
	// TCP comes first, so that whoever finds the socket finds the token and the port too.
	if config.HTTP.Address != "" {
		if a.tcp == nil {
			if a.tcp, a.URL, err = listenTCP(config); err != nil {
				return err
			}
		}
		a.serveTCP(a.tcp, handler)
	}
	listener, err := sock.Listen(filepath.Join(config.Node.DataDir, SocketName))
	if err != nil {
		return fmt.Errorf("cannot make the API's socket: %w", err)
	}
	a.serve(listener, access.As(access.Owner(), handler))
	return nil
}

func listenTCP(all config.Config) (listener net.Listener, url string, err error) {
	config, cluster := all.HTTP, all.Node.Cluster
	// Each handshake reads the files, so a renewed certificate needs no restart.
	certificate := func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		certFile, keyFile := config.CertFile, config.KeyFile
		if isPeer, _ := path.Match("client.*.nomad", hello.ServerName); isPeer && cluster.CertFile != "" {
			certFile, keyFile = cluster.CertFile, cluster.KeyFile // Other nodes trust only the cluster's CA.
		}
		pair, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return nil, fmt.Errorf("the API's certificate %s with key %s: %w", certFile, keyFile, err)
		}
		return &pair, nil
	}
	if config.CertFile != "" {
		if _, err := certificate(new(tls.ClientHelloInfo)); err != nil {
			return nil, "", err
		}
	}
	if listener, err = net.Listen("tcp", config.Address); err != nil {
		return nil, "", fmt.Errorf("cannot serve the API: %w; choose another address with --http", err)
	}
	listener = limit(listener.(*net.TCPListener))
	if config.CertFile == "" {
		return listener, "http://" + listener.Addr().String(), nil
	}
	return tls.NewListener(listener, &tls.Config{GetCertificate: certificate}), "https://" + listener.Addr().String(), nil
}

func (a *Agent) serveTCP(listener net.Listener, handler http.Handler) {
	if handler = a.tokens.Require(trusting(handler)); a.joined {
		handler = a.withPeers(handler)
	}
	a.serve(listener, handler)
}

func (a *Agent) serve(listener net.Listener, api http.Handler) {
	a.serving.Go(func() {
		if err := serve(a.requests, listener, a.log, a.withPage(api)); err != nil {
			a.log.Error().Err(err).Stringer("address", listener.Addr()).Msg("the API no longer answers")
		}
	})
}

// serve answers until ctx ends or the listener fails, and then lets the responses in flight be sent.
func serve(ctx context.Context, listener net.Listener, log zerolog.Logger, handler http.Handler) error {
	server := &http.Server{
		Handler:           handler,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ConnContext:       withConn,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    256 << 10,
		ErrorLog:          slog.NewLogLogger(zerolog.NewSlogHandler(log), slog.LevelWarn),
	}
	group, ended := errgroup.WithContext(ctx)
	group.Go(func() error { return server.Serve(listener) })
	<-ended.Done()
	draining, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	if server.Shutdown(draining) != nil {
		server.Close()
	}
	if err := group.Wait(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
