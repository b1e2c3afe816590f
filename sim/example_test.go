package sim_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/sim"
)

const webJob = `
job "web" {
  group "web" {
    network {
      port "http" {}
    }
    service {
      name = "web"
      port = "http"
    }
    task "server" {
      driver = "raw_exec"
      config { command = "/usr/local/bin/server" }
      template {
        data        = "{{ key \"web/greeting\" }}"
        destination = "local/greeting"
      }
    }
  }
}`

func Example() {
	ctx := context.Background()
	job, err := jobspec.Parse("web.nomad.hcl", []byte(webJob), jobspec.Options{})
	if err != nil {
		log.Fatal(err)
	}
	node := sim.New(sim.Config{Seed: 1})
	if _, err := node.Place(ctx, job, troupe.Placement{ID: "web-1"}); err != nil {
		log.Fatal(err)
	}
	show := func(when string) {
		node.Advance(time.Minute)
		alloc, _ := node.Alloc(ctx, "web-1")
		fmt.Printf("%s: %s, %d restarts\n", when, alloc.Tasks[0].Phase, alloc.Tasks[0].Restarts)
	}

	show("without the key")
	node.SetKey("web/greeting", "hello")
	show("with it")
	node.ConsulDown()
	node.CrashAgent()
	show("after an outage and a crash")
	node.SetKey("web/greeting", "hej")
	node.ConsulUp()
	show("after a change")
	fmt.Println("broken invariants:", node.Close(ctx, troupe.StopTasks))
	// Output:
	// without the key: preparing, 0 restarts
	// with it: running, 0 restarts
	// after an outage and a crash: running, 0 restarts
	// after a change: running, 1 restarts
	// broken invariants: <nil>
}

func ExampleSweep() {
	job, err := jobspec.Parse("web.nomad.hcl", []byte(webJob), jobspec.Options{})
	if err != nil {
		log.Fatal(err)
	}
	report, err := sim.Sweep(context.Background(), sim.SweepOptions{First: 1, Seeds: 10, Jobs: []*jobspec.File{job}})
	if err != nil {
		log.Fatal(err)
	}
	for _, failure := range report.Failures {
		fmt.Println("runtime sim web.nomad.hcl", failure.Flags())
	}
	fmt.Println(report.Seeds, "seeds ran")
	// Output: 10 seeds ran
}
