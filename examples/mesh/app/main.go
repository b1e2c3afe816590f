// Command app is both ends of the mesh example. It speaks plain HTTP on loopback,
// and leaves discovery, TLS and authorization to the proxies.
//
//	app serve ADDR   answer each request with a greeting
//	app call ADDR    make requests for ever, and print each new outcome
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"time"
)

func main() {
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "serve":
		log.Fatal(http.ListenAndServe(args[1], http.HandlerFunc(greet)))
	case len(args) == 2 && args[0] == "call":
		call("http://" + args[1])
	default:
		log.Fatal("usage: app serve|call ADDR")
	}
}

func greet(w http.ResponseWriter, _ *http.Request) {
	fmt.Fprint(w, "hello from ", os.Getenv("NOMAD_ALLOC_NAME"))
}

func call(url string) {
	// An intention is checked when a connection is made, so none is kept.
	client := &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	for last := ""; ; time.Sleep(time.Second) {
		if outcome := get(client, url); outcome != last {
			fmt.Println(outcome)
			last = outcome
		}
	}
}

func get(client *http.Client, url string) string {
	resp, err := client.Get(url)
	if err != nil {
		return "no answer"
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return "no answer"
	}
	return "answer: " + string(body)
}
