//! The real cluster as a [`SlurmApi`].

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use drmaa_core::backend::{RemoteHost, Report, Tracked};
use drmaa_core::cache::Cached;
use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::JobId;
use drmaa_core::sys::host;
use drmaa_core::sys::sync::Mutex;

use crate::api::{SETTINGS_MAX_AGE, Script, SiteSettings, SlurmApi};
use crate::outages::OutageLog;
use crate::record::Record;
use crate::transport::commands::{Commands, cluster_argument};
use crate::transport::interface::Transport;
use crate::transport::sacct::{self, Account};
use crate::transport::sdiag::{self, Statistics};
use crate::transport::squeue::Scope;
use crate::{errors, identity};

/// The names of a federation's clusters.
type Members = Arc<Cached<Vec<String>>>;

pub struct LiveCluster {
    pub commands: Commands,
    pub transport: Box<dyn Transport>,
    user: String,
    site: Cached<SiteSettings>,
    federations: Mutex<BTreeMap<Option<String>, Members>>,
    pub outages: OutageLog,
    is_closed: AtomicBool,
}

impl LiveCluster {
    pub fn new(commands: Commands, transport: Box<dyn Transport>) -> Self {
        let user = host::user_name(host::uid());
        Self {
            commands,
            transport,
            user,
            site: Cached::default(),
            federations: Mutex::default(),
            outages: OutageLog::default(),
            is_closed: AtomicBool::new(false),
        }
    }

    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }

    /// Jobs that have ended no longer count against the limit on callbacks.
    pub fn note_ends(&self, reports: &[(Tracked, Report)]) {
        let ended = reports
            .iter()
            .filter(|(_, report)| !matches!(report, Report::Known(status) if !status.has_ended()));
        self.transport.note_ends(&mut ended.filter_map(|(job, _)| job.identity()?.tag));
    }

    /// Gives each of these tasks of one array a record of its own. Any update does that, so they get the name they have.
    pub fn split_off(&self, tasks: &[Tracked]) {
        let (array, indices) =
            (&tasks[0].id, BTreeSet::from_iter(tasks.iter().filter_map(|task| task.id.task)));
        let Some(name) = tasks[0].last.as_ref().and_then(|status| status.name.as_ref()) else { return };
        for runs in drmaa_core::job::tasks::runs(&Vec::from_iter(indices), false).chunks(500) {
            let words = [format!("JobId={}_[{}]", array.number, runs.join(",")), format!("JobName={name}")];
            if let Err(error) = self.scontrol(array.cluster.as_deref(), &["update", &words[0], &words[1]]) {
                log::info!("can't give the tasks of array {} records of their own: {error}", array.number);
            }
        }
    }

    /// Where the controller says that a job's output and errors go. It has none for a job that it doesn't list.
    pub fn output_files(&self, job: &JobId) -> Vec<PathBuf> {
        let shown = self.scontrol(job.cluster.as_deref(), &["show", "job", &job.local().to_string()]);
        let file = |line: &[u8]| {
            let line = line.trim_ascii_start();
            line.strip_prefix(b"StdOut=")
                .or(line.strip_prefix(b"StdErr="))
                .map(|path| OsStr::from_bytes(path).into())
        };
        shown.unwrap_or_default().stdout.split(|&byte| byte == b'\n').filter_map(file).collect()
    }

    fn scontrol(&self, cluster: Option<&str>, words: &[&str]) -> Result<drmaa_core::sys::process::Output> {
        self.commands
            .output("scontrol", cluster_argument(cluster).into_iter().chain(words.iter().map(OsString::from)))
    }
}

fn read_site(settings: &BTreeMap<String, String>) -> SiteSettings {
    let number = |key| settings.get(key).and_then(|text| text.split(' ').next()?.parse::<u64>().ok());
    let lists = |key, item| settings.get(key).is_some_and(|list| list.split(',').any(|each| each == item));
    let has_slurmdbd =
        settings.get("AccountingStorageType").is_some_and(|plugin| plugin.contains("slurmdbd"));
    SiteSettings {
        cluster: settings.get("ClusterName").cloned(),
        has_slurmdbd,
        has_accounting: has_slurmdbd && !lists("AccountingStorageEnforce", "nojobs"),
        min_job_age: number("MinJobAge").filter(|seconds| *seconds > 0).map(Duration::from_secs),
        has_private_jobs: lists("PrivateData", "jobs"),
        max_job_count: number("MaxJobCount").map(|count| count as usize),
        max_array_size: number("MaxArraySize").map(|size| size as u32),
        next_number: number("NEXT_JOB_ID"),
    }
}

impl SlurmApi for LiveCluster {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn wall_clock(&self) -> i64 {
        self.commands.clock()
    }

    fn sleep(&self, time: Duration) {
        std::thread::sleep(time);
    }

    fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }

    fn random(&self) -> u64 {
        drmaa_core::sys::host::random()
    }

    fn user(&self) -> Result<(u32, &str)> {
        let Some(remote) = self.commands.remote() else { return Ok((host::uid(), &self.user)) };
        remote.account().map(|account| (account.uid, &*account.name))
    }

    fn end_submission(&self, tag: u64) -> bool {
        self.commands.remote().is_none_or(|remote| remote.end_submission(&identity::tag_text(tag)))
    }

    fn site(&self, max_age: Duration) -> Result<SiteSettings> {
        let or_last = |error| self.site.peek(Duration::MAX).filter(|_| !max_age.is_zero()).ok_or(error);
        let fetch =
            || self.outages.watch(None, self.commands.settings()).map(|settings| read_site(&settings));
        self.site.get(max_age, fetch).or_else(or_last)
    }

    fn statistics(&self, cluster: Option<&str>) -> Result<Statistics> {
        sdiag::statistics(&self.commands, cluster)
    }

    fn federation(&self, cluster: Option<&str>) -> Result<Vec<String>> {
        let cached = self.federations.lock().entry(cluster.map(String::from)).or_default().clone();
        // A controller that has just started may not know its federation yet, so an empty answer is not kept.
        let has_members = cached.peek(SETTINGS_MAX_AGE).is_some_and(|members| !members.is_empty());
        cached.get(if has_members { SETTINGS_MAX_AGE } else { Duration::ZERO }, || {
            let output = self.scontrol(cluster, &["show", "federation"])?;
            if output.status != Some(0) {
                return Err(errors::of_command("scontrol", &output));
            }
            let name = |line: &str| {
                let member = line.strip_prefix("Self:").or(line.strip_prefix("Sibling:"))?;
                Some(member.trim().split(':').next()?.to_string())
            };
            Ok(String::from_utf8_lossy(&output.stdout).lines().filter_map(name).collect())
        })
    }

    fn uses_squeue(&self, cluster: Option<&str>) -> bool {
        self.transport.uses_squeue(cluster)
    }

    fn list(&self, clusters: Option<&str>, scope: &Scope) -> Result<Vec<Record>> {
        self.outages.watch(clusters, self.transport.list(clusters, scope))
    }

    fn script(&self, cluster: Option<&str>, number: u64) -> Result<Script> {
        let output = self.scontrol(cluster, &["write", "batch_script", &number.to_string(), "-"])?;
        let why = output.stderr.lines().find_map(|line| line.split_once("job script retrieval failed: "));
        match why.map(|(_, why)| (errors::kind_of(why), why)) {
            None if output.status == Some(0) => {
                Ok(Script::Text(String::from_utf8_lossy(&output.stdout).into()))
            }
            Some((Some(ErrorKind::Permission), _)) => Ok(Script::OfAnotherUser),
            Some((Some(ErrorKind::InvalidJob), _)) => Ok(Script::NoSuchJob),
            Some((_, "Job script not specified")) => Ok(Script::Text(String::new())),
            _ => Err(ErrorKind::Communication.because(errors::of_command("scontrol", &output).message)),
        }
    }

    fn cancel(&self, job: &JobId) -> Result<()> {
        let args =
            cluster_argument(job.cluster.as_deref()).into_iter().chain([job.local().to_string().into()]);
        self.commands.run("scancel", args).map(drop)
    }

    fn accounting_rows(
        &self,
        clusters: Option<&str>,
        ids: &[String],
        with_steps: bool,
        timeout: Duration,
    ) -> Result<Vec<Account>> {
        sacct::query(&self.commands.within(timeout), clusters, ids, with_steps)
    }

    fn submitted_with(&self, clusters: Option<&str>, tag: &str, period: Range<i64>) -> Result<Option<JobId>> {
        sacct::submitted_with(&self.commands.within(sacct::TIMEOUT), clusters, tag, period)
    }
}
