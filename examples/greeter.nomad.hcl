# A Consul service with a check, and a template that follows a key.
#
#   runtime up --dev-consul examples/greeter.nomad.hcl
#   consul kv put greeter/message "Hello again"
job "greeter" {
  group "greeter" {
    task "greet" {
      driver = "raw_exec"
      config {
        command = "sh"
        args = ["-c", <<-SCRIPT
          trap 'echo "reloaded: $(cat local/message)"' HUP
          trap 'echo goodbye; exit' TERM
          echo "serving: $(cat local/message)"
          while true; do sleep 60 & wait; done
          SCRIPT
        ]
      }
      kill_signal = "SIGTERM"

      template {
        data          = "{{ keyOrDefault \"greeter/message\" \"Hello\" }}"
        destination   = "local/message"
        change_mode   = "signal"
        change_signal = "SIGHUP"
        splay         = "0s"
      }

      service {
        name = "greeter"
        check {
          type     = "script"
          command  = "test"
          args     = ["-s", "local/message"]
          interval = "2s"
          timeout  = "2s"
        }
      }
    }
  }
}
