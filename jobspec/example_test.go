package jobspec_test

import (
	"fmt"

	"github.com/troupe/troupe/jobspec"
)

func ExampleFile_Compile() {
	file, err := jobspec.Parse("web.nomad.hcl", []byte(`
variable "replicas" { default = 1 }

job "web" {
  datacenters = ["dc1"]

  group "api" {
    count = var.replicas

    task "server" {
      driver = "raw_exec"
      config { command = "/usr/local/bin/server" }
    }
  }
}`), jobspec.Options{Vars: []string{"replicas=3"}})
	if err != nil {
		fmt.Println(err)
		return
	}
	job, problems := file.Compile(jobspec.CompileOptions{})
	fmt.Println(problems)
	if job != nil {
		fmt.Println(job.Key, job.Type, job.Groups[0].Count)
	}
	// Output:
	// web.nomad.hcl:5: warning: job "web": datacenters is ignored: a node runs the job, unless its config says that it is somewhere else
	// web service 3
}
