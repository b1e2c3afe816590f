// Command runtime runs Nomad job files on one machine.
package main

import (
	"os"

	"github.com/troupe/troupe"
	_ "github.com/troupe/troupe/cmd/runtime/internal/early" // for lighter helpers
	"github.com/troupe/troupe/internal/cli"
)

func main() {
	troupe.RunHelper()
	os.Exit(cli.Run(os.Args[1:], os.Environ(), os.Stdin, os.Stdout, os.Stderr))
}
