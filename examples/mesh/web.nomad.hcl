# A client that reaches api through a port on its own namespace's loopback.
variable "app" {
  description = "The absolute path of the program built from ./app"
  type        = string
}

job "web" {
  group "web" {
    network {
      mode = "bridge"
    }

    consul {}

    service {
      name = "web"
      connect {
        sidecar_service {
          # Nothing calls web, so its proxy has no public listener to check.
          disable_default_tcp_check = true
          proxy {
            upstreams {
              destination_name = "api"
              local_bind_port  = 9191
            }
          }
        }

        sidecar_task {
          driver = "raw_exec"
          config {
            command = "consul"
            args = [
              "connect", "proxy", "-log-level", "error", "-service", "web",
              "-upstream", "api:${NOMAD_UPSTREAM_ADDR_api}",
            ]
          }
          shutdown_delay = "0s"
        }
      }
    }

    task "call" {
      driver = "raw_exec"
      config {
        command = var.app
        args    = ["call", "${NOMAD_UPSTREAM_ADDR_api}"]
      }
    }
  }
}
