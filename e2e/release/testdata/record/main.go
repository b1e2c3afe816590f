// Command record fills a data directory with what TestEveryStoredDataDirectoryOpensWhole expects.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/jobspec"
)

const job = `job %q {
  type = "batch"
  %s
  task "greet" {
    driver = "raw_exec"
    config {
      command = "cat"
      args    = ["local/greeting"]
    }
    template {
      data        = "%s, {{ with nomadVar \"nomad/jobs\" }}{{ .name }}{{ end }}\n"
      destination = "local/greeting"
    }
  }
}`

func main() {
	troupe.RunHelper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	node := must(troupe.Open(ctx, troupe.Config{DataDir: os.Args[1], Address: "127.0.0.1", KeepFor: 100 * 365 * 24 * time.Hour}))
	submit := func(id, blocks, greeting string) troupe.JobKey {
		return must(node.Submit(ctx, must(jobspec.Parse(id+".hcl", fmt.Appendf(nil, job, id, blocks, greeting), jobspec.Options{})))).Job
	}
	must(node.PutVariable(ctx, troupe.Variable{Path: "nomad/jobs", Items: map[string]string{"name": "Zoë"}}, nil))
	must(node.WaitJob(ctx, submit("finished", "", "Hello"), nil))
	submit("on-demand", "parameterized {}", "Good morning")
	submit("on-demand", "parameterized {}", "Good evening")
	must(0, node.Close(ctx, troupe.LeaveTasks))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
