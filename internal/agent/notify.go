package agent

import (
	"net"
	"time"

	"github.com/rs/zerolog"
)

// notify sends one datagram of systemd's sd_notify protocol. Package net takes a
// leading @ for an abstract socket, as systemd does.
func notify(socket, state string, log zerolog.Logger) {
	if socket == "" {
		return
	}
	conn, err := net.Dial("unixgram", socket)
	if err == nil {
		defer conn.Close()
		_ = conn.SetWriteDeadline(time.Now().Add(5 * time.Second))
		_, err = conn.Write([]byte(state))
	}
	if err != nil {
		log.Warn().Err(err).Str("state", state).Msg("cannot notify systemd")
	}
}
