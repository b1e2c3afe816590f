// Command embed runs one batch task inside this program, and prints its output.
package main

import (
	"context"
	"io"
	"log"
	"os"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/jobspec"
)

const hello = `job "hello" {
  type = "batch"
  task "greet" {
    driver = "raw_exec"
    config {
      command = "echo"
      args    = ["hello from ${NOMAD_JOB_NAME}"]
    }
  }
}`

func main() {
	troupe.RunHelper() // always first
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "troupe-embed"))
	defer os.RemoveAll(dir)

	node := must(troupe.Open(ctx, troupe.Config{DataDir: dir, Address: "127.0.0.1"}))
	defer node.Close(ctx, troupe.StopTasks)

	receipt := must(node.Submit(ctx, must(jobspec.Parse("hello.hcl", []byte(hello), jobspec.Options{}))))
	if must(node.WaitJob(ctx, receipt.Job, nil)).Failed {
		log.Panic("the job failed")
	}
	alloc := must(node.Allocs(ctx, troupe.AllocFilter{Job: receipt.Job}))[0]
	output := must(node.Logs(ctx, troupe.TaskRef{Alloc: alloc.ID, Name: "greet"}, troupe.LogOptions{}))
	defer output.Close()
	must(io.Copy(os.Stdout, output))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}
