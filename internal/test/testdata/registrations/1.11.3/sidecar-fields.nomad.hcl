job "sidecar-fields" {
  meta {
    word     = "blue"
    protocol = "http2"
    listener = "metrics"
    mode     = "0660"
  }
  group "api" {
    network {
      mode = "bridge"
      port "http" { to = 8080 }
      port "proxy" { to = 21000 }
      port "metrics" { to = 9102 }
    }
    service {
      name = "labelled"
      port = "http"
      connect {
        sidecar_service {
          port = "proxy"
          tags = ["${NOMAD_META_word}"]
          meta {
            word = "${NOMAD_META_word}"
          }
          proxy {
            config {
              protocol = "${NOMAD_META_protocol}"
            }
            expose {
              path {
                path            = "/${NOMAD_META_word}"
                protocol        = "${NOMAD_META_protocol}"
                local_path_port = 8080
                listener_port   = "${NOMAD_META_listener}"
              }
              path {
                path            = "/direct"
                local_path_port = 8080
                listener_port   = "http"
              }
            }
            upstreams {
              destination_name = "peered"
              destination_peer = "peer-${NOMAD_META_word}"
              local_bind_port  = 9001
            }
            upstreams {
              destination_name      = "parted"
              destination_namespace = "ns-${NOMAD_META_word}"
              destination_partition = "part-${NOMAD_META_word}"
              local_bind_port       = 9002
            }
            upstreams {
              destination_name       = "query"
              destination_type       = "prepared_query"
              local_bind_socket_path = "/alloc/${NOMAD_META_word}.sock"
              local_bind_socket_mode = "${NOMAD_META_mode}"
              config {
                connect_timeout_ms = 250
              }
            }
          }
        }
        sidecar_task {
          driver = "raw_exec"
          config {
            command = "/bin/sleep"
            args    = ["3600"]
          }
        }
      }
    }
    service {
      name         = "inside"
      port         = "http"
      address_mode = "alloc"
      connect {
        sidecar_service {
          disable_default_tcp_check = true
        }
        sidecar_task {
          driver = "raw_exec"
          config {
            command = "/bin/sleep"
            args    = ["3600"]
          }
        }
      }
    }
    task "app" {
      driver = "raw_exec"
      config {
        command = "/bin/sleep"
        args    = ["3600"]
      }
    }
  }
}
