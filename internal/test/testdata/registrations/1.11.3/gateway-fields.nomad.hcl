job "gateway-fields" {
  group "ingress" {
    network {
      mode = "bridge"
      port "inbound" { to = 8080 }
    }
    service {
      name = "ingress-fields"
      port = "inbound"
      connect {
        gateway {
          ingress {
            tls {
              enabled         = true
              tls_min_version = "TLSv1_2"
              tls_max_version = "TLSv1_3"
              cipher_suites   = ["TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"]
              sds {
                cluster_name  = "sds"
                cert_resource = "all"
              }
            }
            listener {
              port     = 8080
              protocol = "http"
              service {
                name                    = "front"
                hosts                   = ["front.example.test"]
                max_connections         = 10
                max_pending_requests    = 20
                max_concurrent_requests = 30
                tls {
                  enabled         = true
                  tls_min_version = "TLSv1_3"
                  sds {
                    cluster_name  = "sds"
                    cert_resource = "front"
                  }
                }
                request_headers {
                  add {
                    X-Add = "a"
                  }
                  set {
                    X-Set = "s"
                  }
                  remove = ["X-Remove"]
                }
                response_headers {
                  set {
                    X-Out = "o"
                  }
                }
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
  }
  group "mesh" {
    network {
      mode = "bridge"
      port "wan" {}
    }
    service {
      name = "mesh-binds"
      port = "wan"
      connect {
        gateway {
          proxy {
            envoy_gateway_no_default_bind = true
            envoy_gateway_bind_addresses "wan" {
              address = "0.0.0.0"
              port    = -1
            }
            envoy_gateway_bind_addresses "lan" {
              address = "0.0.0.0"
              port    = -1
            }
          }
          mesh {}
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
  }
  group "terminating" {
    network {
      mode = "bridge"
    }
    service {
      name = "terminating-binds"
      connect {
        gateway {
          proxy {
            envoy_gateway_no_default_bind = true
            envoy_gateway_bind_addresses "default" {
              address = "0.0.0.0"
              port    = -1
            }
          }
          terminating {
            service {
              name = "legacy"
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
  }
}
