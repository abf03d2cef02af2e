//! The job file, in HCL, so that the lines which `lint` prints can go into it as they are.

/// Where the template reads its value in Consul KV.
pub const KEY: &str = "web/settings";

#[derive(Clone)]
pub struct JobFile {
    pub count: usize,
    pub version: u32,
    /// In seconds.
    pub healthy_deadline: u64,
    pub check_path: &'static str,
    /// One more variable for the task.
    pub variable: Option<(&'static str, String)>,
    pub has_template: bool,
    pub group_lines: Vec<String>,
    pub template_lines: Vec<String>,
}

/// Without it, Nomad 1.11 asks for Consul 1.8.
const OLD_CONSUL: &str = r#"constraint {
      attribute = "${attr.consul.version}"
      operator  = "semver"
      value     = ">= 1.7.0"
    }"#;

impl JobFile {
    pub fn plain(count: usize, healthy_deadline: u64, has_template: bool) -> Self {
        Self {
            count,
            version: 1,
            healthy_deadline,
            check_path: "/",
            variable: None,
            has_template,
            group_lines: Vec::new(),
            template_lines: Vec::new(),
        }
    }

    pub fn next_version(&self) -> Self {
        Self { version: self.version + 1, ..self.clone() }
    }

    pub fn with_variable(self, name: &'static str, value: &str) -> Self {
        Self { variable: Some((name, value.into())), ..self }
    }

    /// `update` is the job's, so that Nomad merges an advised one of the group into it. Without a progress deadline
    /// Nomad reverts as soon as an instance misses its healthy deadline, as sluicegate does.
    pub fn text(&self) -> String {
        let Self { count, version, healthy_deadline, check_path, .. } = self;
        let variable = self.variable.as_ref().map(|(name, value)| format!("{name} = {value:?}"));
        let (variable, template) = (variable.unwrap_or_default(), self.template());
        let group_lines = self.group_lines.join("\n");
        format!(
            r#"job "web" {{
  datacenters = ["dc1"]
  update {{
    max_parallel      = 1
    min_healthy_time  = "2s"
    healthy_deadline  = "{healthy_deadline}s"
    progress_deadline = "0s"
    auto_revert       = true
  }}
  group "web" {{
    count = {count}
    {group_lines}
    {OLD_CONSUL}
    migrate {{
      min_healthy_time = "2s"
      healthy_deadline = "{healthy_deadline}s"
    }}
    network {{
      port "http" {{}}
    }}
    service {{
      name = "web"
      port = "http"
      check {{
        type     = "http"
        path     = "{check_path}"
        interval = "1s"
        timeout  = "5s"
      }}
    }}
    task "web" {{
      driver = "raw_exec"
      {OLD_CONSUL}
      config {{
        command = "sample-service"
      }}
      env {{
        PORT    = "${{NOMAD_PORT_http}}"
        VERSION = "{version}"
        {variable}
      }}
      logs {{
        disabled = true
      }}
      {template}
    }}
  }}
}}
"#
        )
    }

    fn template(&self) -> String {
        if !self.has_template {
            return String::new();
        }
        let lines = self.template_lines.join("\n");
        format!(
            r#"template {{
        data        = "{{{{ key \"{KEY}\" }}}}"
        destination = "secrets/settings.env"
        env         = true
        {lines}
      }}"#
        )
    }
}
