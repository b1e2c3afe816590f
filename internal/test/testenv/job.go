package testenv

import "fmt"

// ShellJob returns a job file with one group g, whose one task t runs a shell script.
// The three texts before the script are added to the job, the group and the task.
func ShellJob(id, inJob, inGroup, inTask, script string) string {
	return fmt.Sprintf(`job %q {
  %s
  group "g" {
    %s
    task "t" {
      driver      = "raw_exec"
      kill_signal = "SIGTERM"
      config {
        command = "/bin/sh"
        args    = ["-c", %q]
      }
      %s
    }
  }
}`, id, inJob, inGroup, script, inTask)
}
