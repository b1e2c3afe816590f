job "plain-fields" {
  meta {
    word = "blue"
    host = "127.0.0.8"
    kind = "http"
  }
  group "web" {
    network {
      mode = "bridge"
      port "http" { to = 8080 }
      port "admin" {}
    }
    service {
      name = "weighted"
      port = "http"
      weights {
        passing = 5
        warning = 2
      }
      meta {
        word = "${NOMAD_META_word}"
      }
      tagged_addresses {
        lan = "127.0.0.9:81"
        wan = "${NOMAD_META_host}"
      }
      check {
        name                     = "tls-${NOMAD_META_word}"
        type                     = "http"
        protocol                 = "https"
        path                     = "/a b/é?q=${NOMAD_META_word}"
        method                   = "PUT"
        body                     = "${NOMAD_META_word}"
        notes                    = "notes of ${NOMAD_META_word}"
        tls_server_name          = "${NOMAD_META_word}.example.test"
        interval                 = "10s"
        timeout                  = "2s"
        failures_before_warning  = 1
        failures_before_critical = 2
        header {
          X-Word = ["${NOMAD_META_word}"]
        }
      }
      check {
        name         = "inside"
        type         = "http"
        path         = "relative"
        address_mode = "alloc"
        interval     = "10s"
        timeout      = "2s"
      }
      check {
        name            = "grpc-tls"
        type            = "grpc"
        port            = "admin"
        grpc_use_tls    = true
        tls_skip_verify = true
        tls_server_name = "rpc.example.test"
        initial_status  = "warning"
        interval        = "10s"
        timeout         = "2s"
      }
    }
    service {
      name         = "inside"
      port         = "http"
      address_mode = "alloc"
      weights {
        passing = 3
      }
      check {
        type     = "tcp"
        interval = "10s"
        timeout  = "2s"
      }
    }
    service {
      name    = "elsewhere"
      port    = "http"
      address = "${NOMAD_META_host}"
      weights {
        warning = 4
      }
      check {
        type     = "tcp"
        interval = "10s"
        timeout  = "2s"
      }
    }
    service {
      name = "api-gateway"
      port = "admin"
      kind = "api-gateway"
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
