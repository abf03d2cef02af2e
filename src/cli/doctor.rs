//! `sluicegate doctor`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use clap::Args;

use super::{
    analysis::AnalysisFlags,
    context::{Context, Execute},
    flags::{Choices, Common},
    run::Values,
};
use crate::{
    consul::store::Store,
    lifecycle::Waiting,
    lint::Report,
    model::{
        Error, ErrorKind, KUBERNETES, Outcome, Query, Result, SWARM, Scope, Settings, Subject, Summary,
        command,
    },
    platform::{
        Looked,
        nomad::{Job, JobFile, Nomad},
    },
    report::Finding,
};

#[derive(Args)]
pub struct Doctor {
    /// A job file, k8s:NAMESPACE/KIND/NAME or swarm:SERVICE, to check what it needs [default: any Nomad job]
    file: Option<PathBuf>,
    #[command(flatten)]
    values: Values,
    #[command(flatten)]
    analysis: AnalysisFlags,
    #[command(flatten)]
    common: Common,
}

impl Execute for Doctor {
    fn common(&self) -> &Common {
        &self.common
    }

    fn only_tells(&self) -> bool {
        true
    }

    fn choices(&self) -> Choices {
        Choices { analysis: self.analysis.clone(), ..Choices::default() }
    }

    async fn execute(&self, context: &Context) -> Result<Summary> {
        let name = self.file.as_ref().and_then(|file| file.to_str());
        let findings = match name.filter(|name| name.starts_with(KUBERNETES) || name.starts_with(SWARM)) {
            Some(name) => check_target(name, context).await?,
            None => self.check_job(context).await?,
        };
        Ok(match findings.iter().filter(|finding| finding.required && !finding.ok).count() {
            0 => Summary::new(Outcome::Succeeded, "ready to gate"),
            failed => {
                Summary::new(Outcome::Unavailable, format!("{failed} of {} checks failed", findings.len()))
            }
        })
    }
}

impl Doctor {
    async fn check_job(&self, context: &Context) -> Result<Vec<Finding>> {
        let needs = match &self.file {
            Some(path) => {
                Some(self.needs_of(&self.values.read(path.clone(), context).await?, &context.nomad).await)
            }
            None => None,
        };
        let (job, (nomad, queries)) = match needs {
            Some(Ok((job, needs))) => (Some(job), needs),
            Some(Err(error)) if error.kind == ErrorKind::Usage => return Err(error),
            // There is no file, or a server did not answer. In the second case, the checks below say what is wrong.
            _ => (None, (context.nomad.clone(), any_service())),
        };
        let (mut findings, more) = tokio::join!(
            check_nomad(&nomad, job.as_ref()),
            check_consul(&context.gatekeeper.store, &queries)
        );
        findings.extend(more);
        if let Some((job, path)) = job.as_ref().zip(self.file.as_ref()) {
            findings.extend(point_to_lint(&nomad, job, path).await);
        }
        findings.iter().for_each(|finding| context.printer.finding(finding));
        let settings = job.as_ref().map(|job| job.spec.settings()).unwrap_or_default();
        let look = async { nomad.job(&job.as_ref()?.spec.id).look(None, false).await.ok() };
        findings.extend(check_analysis(context, &settings, look).await?);
        Ok(findings)
    }

    async fn needs_of(&self, file: &JobFile, nomad: &Nomad) -> Result<(Job, (Nomad, Vec<Query>))> {
        let job = file.parse(nomad).await?;
        let needs = nomad.needs_of(&job, &job.spec.settings().resolve()?.shape, self.values.allow_ungated)?;
        Ok((job, needs))
    }
}

/// A warning that names the job's lint findings, if it has any. A job can be ready to gate, and still lose requests
/// whenever another tool deploys it.
async fn point_to_lint(nomad: &Nomad, job: &Job, path: &Path) -> Option<Finding> {
    let report = Report::of(&[nomad.facts_of(job).await.ok()?], None, None);
    let names = BTreeSet::from_iter(report.findings().map(|finding| finding.name));
    let listed = Vec::from_iter(names.iter().map(ToString::to_string)).join(", ");
    let hint = format!("for the lines to add, run: {}", command("lint", &[path.display().to_string()]));
    let message = format!("clients can lose requests: {listed}");
    (!names.is_empty()).then(|| Finding { hint: Some(hint), ..remark("lint", message, false) })
}

fn any_service() -> Vec<Query> {
    vec![Query { subject: Subject::Node(String::new()), scope: Scope::default().into() }]
}

/// Checks an existing Kubernetes workload or Swarm service. A target that cannot be gated is a usage error, as a job
/// file would be.
async fn check_target(name: &str, context: &Context) -> Result<Vec<Finding>> {
    let (platform, shown) =
        if name.starts_with(SWARM) { ("swarm", "Docker") } else { ("kubernetes", "Kubernetes") };
    let looked = match async { context.locate(name).await?.look(None, false).await }.await {
        Err(error) if error.kind == ErrorKind::Usage => return Err(error),
        looked => looked,
    };
    let seen = looked.as_ref().map(drop).map_err(Clone::clone);
    let mut findings = vec![finding(platform, seen, format!("{shown} answers, and shows {name}"))];
    let (mut settings, mut queries) = (Settings::default(), Vec::new());
    if let Ok((state, target)) = &looked
        && let Some(version) = state.current()
    {
        state.capabilities.no_hold.clone().map_or(Ok(()), Err)?;
        (settings, queries) = (version.settings.clone(), state.queries.clone());
        context.resolve(&settings, false)?;
        // Only Kubernetes has permissions to check. Whoever reaches Docker's socket may do everything.
        if name.starts_with(KUBERNETES) {
            let proof = target.prove_writable().await;
            findings.push(finding(
                "kubernetes_patch",
                proof,
                "the credentials may patch the workload and its pods' status".into(),
            ));
        }
        findings.extend(version.cautions.iter().map(|caution| remark("caution", caution.clone(), false)));
    }
    let queries = if queries.is_empty() { any_service() } else { queries };
    findings.extend(check_consul(&context.gatekeeper.store, &queries).await);
    if let Some(looked) = looked.as_ref().ok().filter(|(state, _)| state.outside_rollout.is_some()) {
        findings.extend(check_supervisor(looked, &settings, context).await);
    }
    findings.iter().for_each(|finding| context.printer.finding(finding));
    findings.extend(check_analysis(context, &settings, async { looked.ok() }).await?);
    Ok(findings)
}

/// Checks that a supervisor covers a target whose every new instance needs a gatekeeper. Returns `None` if Consul
/// cannot be read, which another check reports.
async fn check_supervisor(looked: &Looked, settings: &Settings, context: &Context) -> Option<Finding> {
    let Context { gatekeeper, .. } = context;
    let supervisors = gatekeeper.store.supervisors().await.ok()?;
    if supervisors.iter().any(|selection| selection.has(&looked.0.name.key)) && !settings.opts_out() {
        return Some(remark("supervisor", "a supervisor gates its new pods".into(), true));
    }
    let waiting = gatekeeper.waiting(looked).await.filter(Waiting::is_unattended);
    let harm = waiting
        .as_ref()
        .map_or_else(|| "a pod that is replaced will not get ready".into(), Waiting::to_string);
    let hint = match settings.opts_out() {
        true => "remove its annotation sluicegate/supervise",
        false => {
            "keep `sluicegate supervise --platform kubernetes` running, with this Consul and --kv-prefix"
        }
    };
    let message = format!("no supervisor that reaches Consul covers it, so {harm}");
    Some(Finding {
        required: waiting.is_some(),
        hint: Some(hint.into()),
        ..remark("supervisor", message, false)
    })
}

async fn check_nomad(nomad: &Nomad, job: Option<&Job>) -> Vec<Finding> {
    let (address, namespace) = (nomad.address(), nomad.namespace());
    let mut findings = vec![finding("nomad", nomad.ping().await, format!("Nomad answers at {address}"))];
    if findings[0].ok {
        let release = nomad.release().await;
        let seen = format!(
            "the Nomad token may read nodes; the servers run {}",
            release.as_deref().unwrap_or_default()
        );
        findings.extend([
            finding("nomad_nodes", release.map(drop), seen),
            finding(
                "nomad_read",
                nomad.prove_may_read().await,
                format!("the Nomad token may read jobs in namespace \"{namespace}\""),
            ),
            finding(
                "nomad_submit",
                nomad.prove_may_submit().await,
                format!("the Nomad token may submit jobs in namespace \"{namespace}\""),
            ),
        ]);
        let stream = finding(
            "nomad_events",
            nomad.prove_may_stream().await,
            "the Nomad token may read the event stream".into(),
        );
        findings.push(Finding { required: false, ..stream });
        if let Some(proof) = nomad.prove_may_pace(|_| true).await {
            let seen = "the Nomad token may stop allocations, as a restart and an adopted deployment need";
            findings.push(Finding { required: false, ..finding("nomad_stop", proof, seen.into()) });
        }
        if let Some(job) = job
            && let Some(proof) = nomad.prove_may_mount(job).await
        {
            findings.push(finding(
                "nomad_volumes",
                proof,
                "the Nomad token may use the job's volumes".into(),
            ));
        }
    }
    findings
}

async fn check_consul(Store { consul, prefix, .. }: &Store, queries: &[Query]) -> Vec<Finding> {
    let release = consul.release().await;
    let version =
        release.as_ref().ok().and_then(|release| Some(format!(" {}", release.as_ref()?))).unwrap_or_default();
    let seen = format!("Consul{version} answers at {}", consul.address());
    let mut findings = vec![finding("consul", release.map(drop).map_err(Error::from), seen)];
    if findings[0].ok {
        findings.extend([
            finding(
                "consul_catalog",
                consul.prove_readable(queries).await,
                "the Consul token may read the catalog".into(),
            ),
            finding(
                "consul_kv",
                consul.prove_recordable(prefix).await,
                "the Consul token may read freezes, and keep locks and records".into(),
            ),
        ]);
    }
    findings
}

/// Checks the analysis against Prometheus, and prints the findings. An analysis that cannot work is a usage error, as
/// it is for `run`.
async fn check_analysis(
    context: &Context,
    settings: &Settings,
    look: impl Future<Output = Option<Looked>>,
) -> Result<Vec<Finding>> {
    let resolved = context.resolve(settings, false)?;
    let Some(analysis) = &resolved.analysis else { return Ok(Vec::new()) };
    let looked = look.await;
    let seen = match looked {
        Some(_) => "Prometheus accepts every query of the analysis",
        None => {
            "Prometheus accepts every query of the analysis; to check that the series belong to a job's instances, pass the file of a job that is running"
        }
    };
    let findings: Vec<Finding> = match context.gatekeeper.survey(analysis, &resolved.policy, looked).await {
        Err(error) if error.kind == ErrorKind::Usage => return Err(error),
        Err(error) => vec![finding("prometheus", Err(error), String::new())],
        Ok(survey) => {
            let forecasts = survey.forecasts.into_iter().map(|it| remark("analysis", it, true));
            let warnings = survey.warnings.into_iter().map(|it| remark("analysis", it, false));
            [finding("prometheus", Ok(()), seen.into())]
                .into_iter()
                .chain(forecasts)
                .chain(warnings)
                .collect()
        }
    };
    findings.iter().for_each(|finding| context.printer.finding(finding));
    Ok(findings)
}

/// A finding that cannot make `doctor` fail.
fn remark(check: &'static str, message: String, ok: bool) -> Finding {
    Finding { check, ok, required: false, message, hint: None }
}

fn finding(check: &'static str, result: Result<()>, success: String) -> Finding {
    let (ok, message, hint) = match result {
        Ok(()) => (true, success, None),
        Err(error) => (false, error.message, error.hint),
    };
    Finding { check, ok, required: true, message, hint }
}
