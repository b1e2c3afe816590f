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

// listen serves the API on its socket and, if the config asks for it, on TCP.
func (a *Agent) listen(config config.Config) error {
	handler := api.New(a.Node, api.Options{Version: version.String(), Logger: a.log})
	// TCP comes first, so that whoever finds the socket finds the token and the port too.
	if config.HTTP.Address != "" {
		token, err := loadToken(filepath.Join(config.Node.DataDir, TokenName))
		if err != nil {
			return err
		}
		if a.tcp == nil {
			if a.tcp, a.URL, err = listenTCP(config); err != nil {
				return err
			}
		}
		a.serveTCP(a.tcp, token, handler)
	}
	listener, err := sock.Listen(filepath.Join(config.Node.DataDir, SocketName))
	if err != nil {
		return fmt.Errorf("cannot make the API's socket: %w", err)
	}
	a.serve(listener, handler)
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

func (a *Agent) serveTCP(listener net.Listener, token string, handler http.Handler) {
	if handler = api.RequireToken(token, trusting(handler)); a.joined {
		handler = a.withPeers(token, handler)
	}
	a.serve(listener, handler)
}

// serve answers until a.requests ends, and then lets the responses in flight be sent.
func (a *Agent) serve(listener net.Listener, handler http.Handler) {
	server := &http.Server{
		Handler:           handler,
		BaseContext:       func(net.Listener) context.Context { return a.requests },
		ConnContext:       withConn,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    256 << 10,
		ErrorLog:          slog.NewLogLogger(zerolog.NewSlogHandler(a.log), slog.LevelWarn),
	}
	a.serving.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			a.log.Error().Err(err).Stringer("address", listener.Addr()).Msg("the API no longer answers")
		}
	})
	a.serving.Go(func() {
		<-a.requests.Done()
		ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			server.Close()
		}
	})
}
