package messages

import "testing"

func TestOnlyAListenerThatOthersCanReachIsAdvertised(t *testing.T) {
	for _, c := range []struct{ node, listener, want string }{
		{"10.0.0.1", "", ""},
		{"10.0.0.1", "127.0.0.1:4646", ""},
		{"127.0.0.1", "127.0.0.1:4646", "127.0.0.1:4646"},
		{"10.0.0.1", "10.1.0.1:4646", "10.1.0.1:4646"},
		{"10.0.0.1", "[::]:4646", "10.0.0.1:4646"},
		{"fd00::1", "0.0.0.0:4646", "[fd00::1]:4646"},
	} {
		if got := (Node{Address: c.node, HTTPAddress: c.listener}).PeerAddress(); got != c.want {
			t.Errorf("a node at %s that listens on %q advertises %q", c.node, c.listener, got)
		}
	}
}
