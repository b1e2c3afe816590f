package troupe_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

// The program's main has called troupe.RunHelper.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "troupe")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)
	node, err := troupe.Open(ctx, troupe.Config{DataDir: dir, Address: "127.0.0.1"})
	if err != nil {
		log.Panic(err)
	}
	defer node.Close(ctx, troupe.StopTasks)

	file, err := jobspec.Parse("hello.hcl", []byte(`job "hello" {
	  type = "batch"
	  task "greet" {
	    driver = "raw_exec"
	    config {
	      command = "echo"
	      args    = ["I am ${NOMAD_ALLOC_ID}"]
	    }
	  }
	}`), jobspec.Options{})
	if err != nil {
		log.Panic(err)
	}
	if _, err := node.Place(ctx, file, troupe.Placement{ID: "first"}); err != nil {
		log.Panic(err)
	}
	output, err := node.Logs(ctx, troupe.TaskRef{Alloc: "first"}, troupe.LogOptions{Follow: true})
	if err != nil {
		log.Panic(err)
	}
	defer output.Close()
	if _, err := io.Copy(os.Stdout, output); err != nil {
		log.Panic(err)
	}
	// Output: I am first
}

// These stand for what the examples below would have opened and parsed.
var (
	node *troupe.Node
	file *jobspec.File
)

func ExampleNode_Submit() {
	ctx := context.Background()
	receipt, err := node.Submit(ctx, file)
	if problems, ok := errors.AsType[jobspec.Problems](err); ok {
		log.Fatalf("the job has %d problems:\n%v", len(problems), problems)
	} else if err != nil {
		log.Fatal(err)
	}
	job, err := node.WaitJob(ctx, receipt.Job, func(job troupe.Job) bool { return job.State != messages.JobPending })
	fmt.Println(job.State, err)
}

func ExampleNode_Subscribe() {
	ctx := context.Background()
	events, err := node.Subscribe(ctx, troupe.EventFilter{Job: troupe.JobKey{ID: "web"}, Backlog: 20})
	if err != nil {
		log.Fatal(err)
	}
	for {
		event, err := events.Next(ctx)
		if err != nil {
			return // the node has closed
		}
		if event.Missed > 0 {
			fmt.Println("fell behind; read the state again")
		}
		fmt.Println(event.Task, event.Type, event.Text)
	}
}

func ExampleNode_WaitIndex() {
	ctx := context.Background()
	for index, err := node.Index(), error(nil); err == nil; index, err = node.WaitIndex(ctx, index) {
		allocs, _ := node.Allocs(ctx, troupe.AllocFilter{})
		fmt.Println(len(allocs), "allocations")
	}
}

func ExampleNode_Close() {
	// Tasks get half a minute to stop in order, and are then killed.
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	if err := node.Close(ctx, troupe.StopTasks); err != nil {
		log.Print(err)
	}
}
