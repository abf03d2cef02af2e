//! Gathers the facts that `lint` needs: of a stored job, of a job from a file, or of all running jobs.

use serde::Deserialize;
use serde_json::Value;

use super::{
    Nomad,
    client::stored,
    forecast::{has_traefik_tags, index_variable},
    spec::{Group, Job, Service, Task, Template},
    temporary::static_port,
};
use crate::{
    http::{few_at_a_time, patiently},
    model::{GroupFacts, JobFacts, Key, Result, RolloutName, ServiceFacts, TemplateFacts},
};

/// The functions of a template whose results come from Consul, Vault or Nomad, and so change while a task runs.
const LIVE_FUNCTIONS: [&str; 25] = [
    "caLeaf",
    "caRoots",
    "connect",
    "datacenters",
    "key",
    "keyExists",
    "keyOrDefault",
    "ls",
    "node",
    "nodes",
    "nomadService",
    "nomadServices",
    "nomadVar",
    "nomadVarExists",
    "nomadVarList",
    "nomadVarListSafe",
    "peerings",
    "pkiCert",
    "safeLs",
    "safeTree",
    "secret",
    "secrets",
    "service",
    "services",
    "tree",
];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    #[serde(rename = "ID")]
    id: String,
    namespace: String,
    #[serde(rename = "Type")]
    kind: String,
    stop: bool,
}

impl Nomad {
    /// `None` if there is no such job.
    pub async fn facts_of_stored(&self, id: &str) -> Result<Option<JobFacts>> {
        let found = patiently(|| self.http.find::<Value>(self.get(&["job", id]))).await;
        match found.map_err(|error| self.lacks(error, "read-job"))? {
            Some(raw) => self.facts_of(&stored(raw)?.without_temporary()).await.map(Some),
            None => Ok(None),
        }
    }

    pub async fn facts_of(&self, job: &Job) -> Result<JobFacts> {
        let (nomad, key) = self.place(job, None, None).await?;
        let has_clients = |group: &&Group| !job.spec.is_batch() && group.lasting_services().next().is_some();
        let groups = job.spec.active_groups().filter(has_clients).map(|group| group_facts(job, group));
        Ok(JobFacts {
            name: nomad.name_of_key(&key),
            settings: job.spec.settings(),
            is_manual: job.spec.active_groups().next().is_some()
                && job.spec.is_manual()
                && !job.spec.looks_borrowed(),
            groups: groups.collect(),
        })
    }

    /// The facts of each chosen service or system job that is not stopped. The connection's namespace may be `*`.
    pub async fn facts_of_all(&self, is_chosen: impl Fn(&Key) -> bool) -> Result<Vec<JobFacts>> {
        let listed = patiently(|| self.http.read::<Vec<Listed>>(self.get(&["jobs"]))).await;
        let (listed, region) =
            (listed.map_err(|error| self.lacks(error, "list-jobs"))?, self.region_name().await?);
        let running =
            listed.into_iter().filter(|job| !job.stop && matches!(job.kind.as_str(), "service" | "system"));
        let keys =
            running.map(|job| ["nomad".into(), region.clone(), job.namespace, job.id]).filter(is_chosen);
        let read = |[_, _, namespace, id]: Key| async move {
            self.in_namespace(&namespace).facts_of_stored(&id).await
        };
        Ok(few_at_a_time(keys.map(read).collect()).await?.into_iter().flatten().collect())
    }

    fn name_of_key(&self, key: &Key) -> RolloutName {
        let mut name = RolloutName::of_key(key);
        let flags = [
            ("--namespace", Some(key[2].as_str()).filter(|name| *name != "default")),
            ("--region", self.region()),
        ];
        let given = flags.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?.to_owned()]));
        name.arguments.extend(given.flatten());
        name
    }
}

fn group_facts(job: &Job, group: &Group) -> GroupFacts {
    let state = group.state().map(|state| format!("it keeps state in {state}"));
    let reads_its_number =
        || Some(format!("it tells its instances apart by {}", index_variable(job, group)?));
    let templates =
        group.tasks.iter().flat_map(|task| task.templates.iter().map(move |template| (task, template)));
    let restarting =
        templates.filter(|(_, template)| template.restarts_on_live_data()).map(|(task, template)| {
            TemplateFacts { task: task.name.clone(), destination: template.dest_path.clone() }
        });
    GroupFacts {
        name: group.name.clone(),
        count: (!job.spec.is_system()).then(|| group.count()),
        batch_size: group.update.max_parallel,
        canaries: group.update.canary,
        ignores_checks: group.update.health_check == "task_states",
        harm_of_second_copy: state.or_else(reads_its_number),
        has_static_port: static_port(job.raw_group(&group.name)).is_some(),
        has_traefik_tags: has_traefik_tags(group),
        services: group
            .lasting_services()
            .map(|(task, service)| service_facts(group, task, service))
            .collect(),
        restarting_templates: restarting.collect(),
    }
}

fn service_facts(group: &Group, task: Option<&Task>, service: &Service) -> ServiceFacts {
    // Clients also use an instance whose check is `warning`, so that initial status counts like `passing`.
    let presumed =
        service.checks.iter().filter(|check| matches!(check.initial_status.as_str(), "passing" | "warning"));
    ServiceFacts {
        name: service.name.clone(),
        task: task.map(|task| task.name.clone()),
        shutdown_delay: group.shutdown_delay_of(task),
        leaves_late: task.is_some_and(|task| group.stops_late(task)),
        has_check: !service.checks.is_empty(),
        presumed_checks: presumed.map(|check| check.name.clone()).collect(),
    }
}

impl Template {
    /// Whether the template restarts its task when data in Consul, Vault or Nomad changes. False for a template that is
    /// read from a file, since its text is not known.
    fn restarts_on_live_data(&self) -> bool {
        let [opening, closing] = [(&self.left_delim, "{{"), (&self.right_delim, "}}")]
            .map(|(own, usual)| if own.is_empty() { usual } else { own.as_str() });
        let actions = self.embedded_tmpl.split(opening).skip(1).filter_map(|rest| rest.split(closing).next());
        let code = actions.filter(|action| !action.trim_start_matches(['-', ' ']).starts_with("/*"));
        // Split at the quotes, every second piece is inside a string. A field or a variable keeps its dot or its dollar
        // sign, so that it is not taken for a function.
        let unquoted = code.flat_map(|action| action.split(['"', '`']).step_by(2));
        let mut words =
            unquoted.flat_map(|piece| piece.split(|c: char| !c.is_alphanumeric() && !"._$".contains(c)));
        matches!(self.change_mode.as_str(), "" | "restart")
            && words.any(|word| LIVE_FUNCTIONS.contains(&word))
    }
}

#[test]
fn a_template_is_live_only_if_it_calls_a_function_that_asks_a_server() {
    let restarts = |text: &str, mode: &str| {
        Template { embedded_tmpl: text.into(), change_mode: mode.into(), ..Template::default() }
            .restarts_on_live_data()
    };
    for text in [
        r#"{{ key "a" }}"#,
        r#"A=1 {{- with secret "kv/a" -}}{{ .Data.a }}{{ end }}"#,
        r#"{{range $i, $s := (service "db")}}{{end}}"#,
        r#"{{ "a" | keyOrDefault "b" }}"#,
    ] {
        assert!(restarts(text, "restart") && restarts(text, ""), "{text}");
        assert!(!restarts(text, "noop") && !restarts(text, "signal"), "{text}");
    }
    for text in ["key = service", r#"{{ env "key" }} secret"#, "{{ $key := .service }}", "{{/* key */}}", ""]
    {
        assert!(!restarts(text, "restart"), "{text}");
    }
    let (left_delim, right_delim) = ("[[".into(), "]]".into());
    let own =
        Template { embedded_tmpl: r#"[[ ls "a" ]]"#.into(), left_delim, right_delim, ..Template::default() };
    assert!(own.restarts_on_live_data());
}
