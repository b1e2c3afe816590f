// Envoy stands in for the real one. It reads the bootstrap named after -c, asks Consul
// for its listeners as that says, over xDS v2, and is ready once it has them.
// It speaks gRPC and protobuf by hand, so that the module needs neither.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

type address struct {
	Pipe   struct{ Path string }
	Socket struct {
		Address string
		Port    int `json:"port_value"`
	} `json:"socket_address"`
}

func (a address) split() (network, target string) {
	if a.Pipe.Path != "" {
		return "unix", a.Pipe.Path
	}
	return "tcp", net.JoinHostPort(a.Socket.Address, strconv.Itoa(a.Socket.Port))
}

type cluster struct {
	Hosts []address
	TLS   *struct {
		Common struct {
			Validation struct {
				CA struct {
					PEM string `json:"inline_string"`
				} `json:"trusted_ca"`
			} `json:"validation_context"`
		} `json:"common_tls_context"`
	} `json:"tls_context"`
}

type bootstrap struct {
	Admin   struct{ Address address }
	Node    struct{ ID, Cluster string }
	Static  struct{ Clusters []cluster } `json:"static_resources"`
	Dynamic struct {
		ADS struct {
			Services struct {
				Metadata []struct{ Key, Value string } `json:"initial_metadata"`
			} `json:"grpc_services"`
		} `json:"ads_config"`
	} `json:"dynamic_resources"`
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	text, err := os.ReadFile(os.Args[slices.Index(os.Args, "-c")+1])
	check(err)
	var b bootstrap
	check(json.Unmarshal(text, &b))
	fmt.Println("version:", os.Getenv("VERSION"))
	fmt.Println("proxy:", b.Node.ID)

	fmt.Println("listeners:", await(b, "Listener", func([]byte) bool { return true }))
	if os.Getenv("AWAIT_ENDPOINTS") != "" {
		fmt.Println("endpoints:", await(b, "ClusterLoadAssignment", hasEndpoint))
	}
	_, admin := b.Admin.Address.split()
	check(http.ListenAndServe(admin, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "LIVE") })))
}

// await asks for the resources of a type until some are wanted, and returns their names.
func await(b bootstrap, kind string, wanted func(resource []byte) bool) string {
	for ; ; time.Sleep(200 * time.Millisecond) {
		resources, err := discover(b, kind)
		var names []string
		for _, resource := range resources {
			if wanted(resource) {
				names = append(names, string(fields(resource, 1)[0]))
			}
		}
		if slices.Sort(names); len(names) > 0 {
			return strings.Join(names, " ")
		}
		log.Printf("no %s yet: %v", kind, err)
	}
}

func hasEndpoint(assignment []byte) bool {
	return slices.ContainsFunc(fields(assignment, 2), func(locality []byte) bool { return len(fields(locality, 2)) > 0 })
}

// dial does without ALPN, as Envoy does here.
func (c cluster) dial(context.Context, string, string) (net.Conn, error) {
	conn, err := net.Dial(c.Hosts[0].split())
	if err != nil || c.TLS == nil {
		return conn, err
	}
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "localhost"}
	config.RootCAs.AppendCertsFromPEM([]byte(c.TLS.Common.Validation.CA.PEM))
	return tls.Client(conn, config), nil
}

// discover sends one DiscoveryRequest, and returns the resources in the first answer.
func discover(b bootstrap, kind string) (resources [][]byte, err error) {
	const method = "/envoy.service.discovery.v2.AggregatedDiscoveryService/StreamAggregatedResources"
	message := field(2, field(1, b.Node.ID)+field(2, b.Node.Cluster)) + field(4, "type.googleapis.com/envoy.api.v2."+kind)
	body, stream := io.Pipe() // stays open, as Consul answers no stream that has ended
	defer stream.Close()
	go stream.Write(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...))

	transport := &http.Transport{Protocols: new(http.Protocols), DialContext: b.Static.Clusters[0].dial}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	request, err := http.NewRequest(http.MethodPost, "http://localhost"+method, body)
	check(err)
	request.Header.Set("Content-Type", "application/grpc")
	for _, header := range b.Dynamic.ADS.Services.Metadata {
		request.Header.Set(header.Key, header.Value)
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var prefix [5]byte
	if _, err := io.ReadFull(response.Body, prefix[:]); err != nil {
		return nil, fmt.Errorf("%w: %s%s", err, response.Header.Get("Grpc-Message"), response.Trailer.Get("Grpc-Message"))
	}
	answer := make([]byte, binary.BigEndian.Uint32(prefix[1:]))
	if _, err := io.ReadFull(response.Body, answer); err != nil {
		return nil, err
	}
	for _, resource := range fields(answer, 2) {
		resources = append(resources, fields(resource, 2)[0]) // the value of an Any
	}
	return resources, nil
}

const lengthDelimited = 2

func field(number byte, value string) string {
	return string(binary.AppendUvarint([]byte{number<<3 | lengthDelimited}, uint64(len(value)))) + value
}

// fields returns the values of one field, in a message that has no fixed-width ones.
func fields(message []byte, number uint64) (values [][]byte) {
	for len(message) > 0 {
		tag, a := binary.Uvarint(message)
		size, b := binary.Uvarint(message[a:])
		if message = message[a+b:]; tag&7 != lengthDelimited {
			continue
		}
		if tag>>3 == number {
			values = append(values, message[:size])
		}
		message = message[size:]
	}
	return values
}
