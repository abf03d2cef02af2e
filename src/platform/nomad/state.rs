//! What a group keeps beyond the life of a process: state that a second copy would share, and an environment that a
//! restart would not renew.

use std::collections::BTreeSet;

use serde_json::Value;

use super::spec::{Group, Task, Template, Volume};
use crate::platform::mounts::is_stateless;

const FOLDERS_OF_A_TASK: [&str; 7] =
    ["local", "secrets", "alloc", "tmp", "${NOMAD_TASK_DIR}", "${NOMAD_SECRETS_DIR}", "${NOMAD_ALLOC_DIR}"];
/// From this Nomad release on, a restart renders every template again.
const RENEWS_ENVIRONMENT: [u32; 3] = [2, 0, 3];

impl Group {
    /// Where the group keeps state, in words such as `volume "data"`. `None` if it keeps none.
    pub fn state(&self) -> Option<String> {
        let volume = self.volumes.iter().find(|(name, volume)| self.writes_to(name, volume));
        let disk = &self.ephemeral_disk;
        volume
            .map(|(name, _)| format!("volume \"{name}\""))
            // The path is left out of the words, since it can come from a secret variable.
            .or_else(|| {
                let task = self.tasks.iter().find(|task| task.has_writable_mount())?;
                Some(format!("a writable mount of task \"{}\"", task.name))
            })
            .or_else(|| (disk.sticky || disk.migrate).then(|| "its ephemeral_disk".into()))
    }

    fn writes_to(&self, name: &str, volume: &Volume) -> bool {
        let mounts = self.tasks.iter().flat_map(|task| &task.volume_mounts);
        let mut mounts = mounts.filter(|mount| mount.volume == name).peekable();
        let is_only_read = mounts.peek().is_some() && mounts.all(|mount| mount.read_only);
        !volume.read_only && !volume.access_mode.ends_with("-reader-only") && !is_only_read
    }

    /// The tasks that would start with their old values if a client of this release restarted them in place.
    pub fn tasks_with_fixed_environment(&self, release: &str) -> BTreeSet<String> {
        let release: Vec<u32> = release.split(['.', '-', '+']).map_while(|part| part.parse().ok()).collect();
        let is_fixed = |task: &&Task| {
            let policy = task.restart_policy.as_ref().unwrap_or(&self.restart_policy);
            !policy.render_templates && task.templates.iter().any(Template::is_read_once)
        };
        let tasks = self.tasks.iter().filter(|_| release[..] < RENEWS_ENVIRONMENT[..]);
        tasks.filter(is_fixed).map(|task| task.name.clone()).collect()
    }
}

impl Template {
    /// Whether the template sets environment variables that can change, but that the task gets only when it first
    /// starts.
    fn is_read_once(&self) -> bool {
        let opening = if self.left_delim.is_empty() { "{{" } else { &self.left_delim };
        let mut actions = self.embedded_tmpl.split(opening).skip(1);
        let is_constant = !self.embedded_tmpl.is_empty()
            && actions.all(|action| action.trim_start_matches(['-', ' ']).starts_with("env "));
        self.envvars && self.change_mode == "noop" && !is_constant
    }
}

impl Task {
    fn has_writable_mount(&self) -> bool {
        let config = &self.config;
        items(&config.volumes).filter_map(Value::as_str).any(|volume| self.is_writable_volume(volume))
            || items(&config.mount).chain(items(&config.mounts)).any(|mount| self.is_writable_mount(mount))
    }

    /// Whether a driver's volume, written as `SOURCE:TARGET[:OPTIONS]`, is writable and outlives the allocation. A
    /// volume without a source ends with its container.
    fn is_writable_volume(&self, volume: &str) -> bool {
        let Some((source, rest)) = volume.split_once(':') else { return false };
        let is_read_only =
            rest.split([':', ',']).skip(1).any(|option| option == "ro" || option == "readonly");
        !is_read_only && self.outlives_the_allocation(source)
    }

    fn is_writable_mount(&self, mount: &Value) -> bool {
        let source = mount["source"].as_str().unwrap_or_default();
        match mount["type"].as_str().unwrap_or("volume") {
            _ if source.is_empty() || mount["readonly"] == true || mount["readonly"] == "true" => false,
            "tmpfs" => false,
            "bind" => self.outlives_the_allocation(source),
            _ => true,
        }
    }

    fn outlives_the_allocation(&self, source: &str) -> bool {
        match source.split('/').collect::<Vec<&str>>()[..] {
            ["", ..] => !is_stateless(source),
            ["..", "..", ..] => true,
            [first, ..] if FOLDERS_OF_A_TASK.contains(&first) || first.starts_with('.') => false,
            [first, ..] if first.starts_with("${") => !is_stateless(source),
            // Drivers differ on whether a bare name is a volume, or a file in the task's folder.
            [name] => self.templates.iter().all(|template| template.dest_path != name),
            _ => false,
        }
    }
}

/// The items of a list, or else the value itself. A block that is given once may come without a list around it.
fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::platform::nomad::Job;

    fn group(raw: Value) -> Group {
        Job::new(json!({"TaskGroups": [raw]})).unwrap().spec.task_groups.remove(0)
    }

    fn has_state(config: &Value) -> bool {
        let task = json!({"Name": "t", "Config": config, "Templates": [{"DestPath": "app.conf"}]});
        group(json!({"Tasks": [task]})).state().is_some()
    }

    #[test]
    fn a_writable_host_path_or_named_volume_is_state() {
        for volume in
            ["/srv/db:/data", "/srv/db:/data:rw,z", "pgdata:/data", "${meta.disk}/db:/data", "../../x:/x"]
        {
            assert!(has_state(&json!({"volumes": ["local/a:/a", volume]})), "{volume}");
        }
        for mount in
            [json!({"source": "pgdata"}), json!({"type": "bind", "source": "/srv", "readonly": false})]
        {
            for config in [json!({"mount": [mount]}), json!({"mount": mount}), json!({"mounts": [mount]})] {
                assert!(has_state(&config), "{config}");
            }
        }
    }

    #[test]
    fn what_is_only_read_or_ends_with_the_allocation_is_no_state() {
        let volumes = [
            "/srv/db:/data:ro",
            "/srv/db:/data:z,ro",
            "local:/etc/app",
            "secrets/key:/key",
            "./conf:/conf",
            "../alloc/data:/data",
            "conf/app.yml:/app.yml",
            "app.conf:/app.conf",
            "${NOMAD_ALLOC_DIR}/data:/data",
            "/var/run/docker.sock:/var/run/docker.sock",
            "/etc/localtime:/etc/localtime",
            "/scratch",
        ];
        for volume in volumes {
            assert!(!has_state(&json!({"volumes": [volume]})), "{volume}");
        }
        let mounts = [
            json!({"type": "bind", "source": "/srv", "readonly": true}),
            json!({"type": "bind", "source": "local/conf"}),
            json!({"type": "tmpfs", "source": "x"}),
            json!({"type": "volume", "target": "/scratch"}),
        ];
        assert!(!has_state(&json!({"mount": mounts})));
    }

    #[test]
    fn a_volume_of_any_kind_is_state_unless_it_is_only_read_and_so_is_a_disk_that_moves_along() {
        let with = |volume: Value, mount: Value| {
            group(json!({"Volumes": {"data": volume}, "Tasks": [{"VolumeMounts": [mount]}]})).state()
        };
        let (writing, reading) = (json!({"Volume": "data"}), json!({"Volume": "data", "ReadOnly": true}));
        assert_eq!(
            with(json!({"AccessMode": "multi-node-multi-writer"}), writing.clone()).unwrap(),
            "volume \"data\""
        );
        assert_eq!(with(json!({"AccessMode": "multi-node-reader-only"}), writing.clone()), None);
        assert_eq!(with(json!({"ReadOnly": true}), writing), None);
        assert_eq!(with(json!({}), reading), None);
        let disks = [json!({"Sticky": true}), json!({"Migrate": true}), json!({"SizeMB": 10})];
        assert_eq!(
            disks.map(|disk| group(json!({"EphemeralDisk": disk})).state().is_some()),
            [true, true, false]
        );
    }

    #[test]
    fn an_environment_is_fixed_if_its_template_can_change_and_nothing_renders_it_again() {
        let is_fixed = |text: &str, mode: &str, renders: bool, release: &str| {
            let template = json!({"EmbeddedTmpl": text, "ChangeMode": mode, "Envvars": true});
            let task = json!({"Templates": [template], "RestartPolicy": {"RenderTemplates": renders}});
            !group(json!({"Tasks": [task]})).tasks_with_fixed_environment(release).is_empty()
        };
        let secret = r#"A={{ env "A" }} B={{ key "b" }}"#;
        assert!(is_fixed(secret, "noop", false, "1.11.3") && is_fixed(secret, "noop", false, ""));
        assert!(is_fixed("", "noop", false, "2.0.2+ent"), "its text is in a file");
        assert!(!is_fixed(secret, "restart", false, "1.11.3"));
        assert!(!is_fixed(secret, "noop", true, "1.11.3"));
        assert!(!is_fixed(secret, "noop", false, "2.0.3"));
        assert!(!is_fixed(r#"A={{- env "A" }} B=1"#, "noop", false, "1.11.3"));
    }
}
