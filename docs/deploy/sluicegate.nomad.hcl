# Two supervisors. First store their tokens:
#   nomad var put nomad/jobs/sluicegate nomad_token=… consul_token=… api_token=…

variable "image" {
  type        = string
  description = "An image built from sluicegate's Dockerfile"
}

job "sluicegate" {
  datacenters = ["*"]

  # Never "manual": with both supervisors down, nothing could roll out their fix.
  update {
    max_parallel = 1
    health_check = "checks"
    auto_revert  = true
  }

  group "supervisor" {
    count = 2

    constraint {
      distinct_hosts = true
    }

    network {
      port "http" {}
    }

    service {
      name = "sluicegate"
      port = "http"

      # Not /readyz: an outage of Consul is no reason to replace a supervisor.
      check {
        type     = "http"
        path     = "/healthz"
        interval = "10s"
        timeout  = "2s"
      }
    }

    task "supervisor" {
      driver = "docker"

      config {
        image = var.image
        # The host's own Nomad and Consul agents listen on its loopback.
        network_mode = "host"
        args         = ["supervise", "--output", "json", "--listen", "${NOMAD_ADDR_http}"]
      }

      env {
        SLUICEGATE_ACTOR          = "supervisor@${node.unique.name}"
        NOMAD_TOKEN_FILE          = "${NOMAD_SECRETS_DIR}/sluicegate_nomad_token"
        CONSUL_HTTP_TOKEN_FILE    = "${NOMAD_SECRETS_DIR}/sluicegate_consul_token"
        SLUICEGATE_API_TOKEN_FILE = "${NOMAD_SECRETS_DIR}/sluicegate_api_token"
      }

      dynamic "template" {
        for_each = ["nomad_token", "consul_token", "api_token"]

        content {
          destination = "secrets/sluicegate_${template.value}"
          data        = "{{ with nomadVar \"nomad/jobs/sluicegate\" }}{{ .${template.value} }}{{ end }}"
          # sluicegate reads a replaced token file by itself.
          change_mode = "noop"
        }
      }

      resources {
        cpu    = 200
        memory = 128
      }
    }
  }
}
