# runtime up examples/hello.nomad.hcl
job "hello" {
  type = "batch"

  task "hello" {
    driver = "raw_exec"
    config {
      command = "echo"
      args    = ["Hello from ${NOMAD_ALLOC_NAME}"]
    }
  }
}
