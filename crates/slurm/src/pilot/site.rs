//! What a site allows a pilot, as far as it shows that.

use std::ffi::OsString;

use drmaa_core::cluster::accounting::{Accounting, Limits};
use drmaa_core::cluster::{Cluster, JobShape, Queue};
use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::options::Options;
use drmaa_core::sys::host;

use super::provider;
use crate::errors;
use crate::snapshot::{self, Settings};
use crate::transport::commands::Commands;

pub struct Site {
    pub commands: Commands,
    /// It lacks the nodes or the partitions where `PrivateData` hides them.
    pub cluster: Cluster,
    settings: Settings,
    /// The user's part of it, and the default account, where the controller enforces it.
    accounting: Option<(Accounting, String)>,
}

impl Site {
    pub fn read(commands: &Commands) -> Result<Self> {
        let settings = commands.settings()?;
        let cluster = snapshot::take_visible(commands, &settings)?;
        let is_enforced = settings.get("AccountingStorageEnforce").is_some_and(|list| list != "none");
        // The controller goes on without slurmdbd, and so do pilots.
        let unknown = |error: &_| log::warn!("pilots can't be fitted to the account's limits: {error}");
        let accounting =
            is_enforced.then(|| commands.own_accounting(&cluster).inspect_err(unknown).ok()).flatten();
        Ok(Self { commands: commands.clone(), cluster, settings, accounting })
    }

    fn setting(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str).filter(|value| !matches!(*value, "(null)" | "" | "none"))
    }

    /// Whether the site has code that may change or refuse a request.
    pub fn has_filters(&self) -> bool {
        self.setting("JobSubmitPlugins").or(self.setting("CliFilterPlugins")).is_some()
    }

    /// Whether [`Self::cluster`] tells what Slurm will make of a request.
    pub fn is_predictable(&self) -> bool {
        !self.has_filters() && !self.cluster.machines.is_empty() && !self.cluster.queues.is_empty()
    }

    /// Those that a job with these options may run in.
    pub fn queues(&self, options: &Options) -> Vec<&Queue> {
        match options.text("partition") {
            Some(names) => names.split(',').filter_map(|name| self.cluster.queue(name)).collect(),
            None => self.cluster.queues.iter().filter(|queue| queue.is_default).collect(),
        }
    }

    /// The limits on a job with these options, with those of its partitions.
    pub fn limits(&self, options: &Options) -> Limits {
        let Limits { cpus, memory_mb, .. } = self.shared_limits(options);
        let of_queue = |queue: &Queue| Limits {
            wall_time: queue.max_time,
            cpus: queue.max_cpus_per_machine,
            ..Limits::default()
        };
        let own = self.strictest(options, Accounting::limits_on).strictest(Limits {
            cpus,
            memory_mb,
            ..Limits::default()
        });
        self.queues(options).into_iter().map(of_queue).fold(own, Limits::strictest)
    }

    /// Those that such a job shares with the user's others.
    pub fn shared_limits(&self, options: &Options) -> Limits {
        self.strictest(options, Accounting::shared_limits_on)
    }

    fn strictest(
        &self,
        options: &Options,
        limits_on: fn(&Accounting, &str, &str, Option<&str>, &Queue) -> Limits,
    ) -> Limits {
        let Some((accounting, default_account)) = &self.accounting else { return Limits::default() };
        let hidden = Queue { name: options.text("partition").unwrap_or_default().into(), ..Queue::default() };
        let queues = Some(self.queues(options)).filter(|queues| !queues.is_empty()).unwrap_or(vec![&hidden]);
        let (user, account) =
            (host::user_name(host::uid()), options.text("account").unwrap_or(default_account));
        let each =
            queues.into_iter().map(|queue| limits_on(accounting, &user, account, options.text("qos"), queue));
        each.fold(Limits::default(), Limits::strictest)
    }

    /// Fails with [`ErrorKind::Denied`] if Slurm would refuse a pilot with these options, or has no node for it.
    pub fn check(&self, options: &Options) -> Result<()> {
        if self.is_predictable() {
            self.cluster.fits(&JobShape::of(options)?).map_err(|why| ErrorKind::Denied.because(why))?;
            if !["account", "qos", "reservation", "wckey"].iter().any(|name| options.has(name)) {
                return Ok(());
            }
        }
        // Slurm accepts a time above the partition's limit, and then never starts the job. It refuses such a minimum.
        let mut options = options.clone();
        if let Some(time) = options.text("time").map(OsString::from) {
            options.set("time-min", Some(time));
        }
        let words = ["--test-only", "--nodes=1", "--ntasks=1"].map(Into::into).into_iter();
        let output =
            provider::try_launch(&self.commands, words.chain(options.arguments()).chain(["true".into()]))?;
        match (output.status, errors::kind_of(&output.stderr)) {
            // At a limit on submitted jobs, the request itself is sound.
            (Some(0), _) | (_, Some(ErrorKind::TryLater)) => Ok(()),
            (None, _) | (_, Some(ErrorKind::Communication)) => Err(errors::of_command("srun", &output)),
            _ => {
                Err(ErrorKind::Denied
                    .because(format!("Slurm refuses a pilot: {}", errors::tidy(&output.stderr))))
            }
        }
    }

    /// Sites keep a login node's limits from their jobs.
    pub fn passes_limit(&self, name: &str) -> bool {
        let lists = |key: &str| {
            let list = self.settings.get(key).filter(|list| *list != "(null)")?;
            Some(
                list.split(',')
                    .any(|item| item.eq_ignore_ascii_case("all") || item.to_uppercase().ends_with(name)),
            )
        };
        lists("PropagateResourceLimitsExcept")
            .map(|is_excepted| !is_excepted)
            .or(lists("PropagateResourceLimits"))
            .unwrap_or(true)
    }
}
