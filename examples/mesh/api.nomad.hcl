# A service that listens only on its own namespace's loopback. The one way in is
# its sidecar, which demands a certificate from Consul's CA.
variable "app" {
  description = "The absolute path of the program built from ./app"
  type        = string
}

job "api" {
  group "api" {
    network {
      mode = "bridge"
    }

    # The built-in proxy uses Consul's HTTP API. This block puts a socket for it
    # in alloc/tmp, and points CONSUL_HTTP_ADDR there.
    consul {}

    service {
      name = "api"
      port = "8080"
      connect {
        sidecar_service {}

        # Without this block, the sidecar is Envoy in Docker.
        sidecar_task {
          driver = "raw_exec"
          config {
            command = "consul"
            args = [
              "connect", "proxy", "-log-level", "error", "-service", "api",
              "-listen", "0.0.0.0:${NOMAD_PORT_connect_proxy_api}",
              "-service-addr", "127.0.0.1:8080",
            ]
          }
          shutdown_delay = "0s"
        }
      }
    }

    task "serve" {
      driver = "raw_exec"
      config {
        command = var.app
        args    = ["serve", "127.0.0.1:8080"]
      }
    }
  }
}
