//! Which machines a template allows.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use drmaa_core::cache::Cached;
use drmaa_core::cluster::{Cluster, Machine};
use drmaa_core::error::{Result, quoted};
use drmaa_core::hostlist;
use drmaa_core::job::JobSpec;
use drmaa_registry::Session;
use serde::{Deserialize, Serialize};

use super::invalid;

/// What a job or a reservation asks of its machines. Stored with its template.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MachineRequirements {
    /// Any of these will do. With none, any machine will.
    pub candidates: Vec<String>,
    /// On each machine, in units of 1024 bytes.
    pub memory_kb: Option<i64>,
    /// These two are the standard's numbers.
    pub os: Option<i32>,
    pub architecture: Option<i32>,
}

/// The standard's number for a machine's operating system.
pub fn os_number(machine: &Machine) -> Option<i32> {
    Some(match machine.os.as_deref()? {
        "AIX" => 1,
        name if name.ends_with("BSD") => 2,
        "Linux" => 3,
        "Darwin" => 6,
        "SunOS" => 7,
        _ => 0,
    })
}

/// The standard's number for a machine's architecture.
pub fn architecture_number(machine: &Machine) -> Option<i32> {
    Some(match machine.architecture.as_deref()? {
        "alpha" => 1,
        "aarch64" | "arm64" => 3,
        name if name.starts_with("arm") => 2,
        "parisc" => 5,
        "parisc64" => 6,
        "x86" | "i386" | "i486" | "i586" | "i686" => 7,
        "x86_64" | "amd64" => 8,
        "ia64" => 9,
        "mips" => 10,
        "mips64" => 11,
        "ppc" => 12,
        "ppc64" => 13,
        "sparc" => 14,
        "sparc64" => 15,
        "ppc64le" => 16,
        _ => 0,
    })
}

impl MachineRequirements {
    pub(super) fn memory(&self) -> Result<Option<u64>> {
        let size = |kb| u64::try_from(kb).map_err(|_| invalid("minPhysMemory", format!("{kb} is negative")));
        self.memory_kb.map(size).transpose()
    }

    /// Whether it rules machines out by more than their memory.
    pub(super) fn picks_machines(&self) -> bool {
        !self.candidates.is_empty() || self.os.is_some() || self.architecture.is_some()
    }

    /// The machines that will do: at least one.
    pub(super) fn select<'a>(&self, cluster: &'a Cluster) -> Result<Vec<&'a Machine>> {
        let candidates: BTreeSet<_> = self.candidates.iter().collect();
        let memory = self.memory()?.unwrap_or(0);
        type Test<'t> = &'t dyn Fn(&Machine) -> bool;
        let tests: [(&str, Test); 4] = [
            ("candidateMachines", &|machine| candidates.is_empty() || candidates.contains(&machine.name)),
            ("machineOS", &|machine| self.os.is_none() || self.os == os_number(machine)),
            ("machineArch", &|machine| {
                self.architecture.is_none() || self.architecture == architecture_number(machine)
            }),
            ("minPhysMemory", &|machine| machine.memory_mb >= memory.div_ceil(1024)),
        ];
        let mut machines: Vec<_> = cluster.machines.iter().collect();
        for (field, passes) in tests {
            machines.retain(|machine| passes(machine));
            if machines.is_empty() {
                return Err(invalid(field, format!("no machine of {} meets it", cluster.name)));
            }
        }
        Ok(machines)
    }
}

/// The latest snapshot of a cluster, so that a series of calls shares one.
#[derive(Default)]
pub struct RecentCluster(Cached<Arc<Cluster>>);

impl RecentCluster {
    pub fn get(&self, session: &Session, max_age: Duration) -> Result<Arc<Cluster>> {
        self.0.get(max_age, || session.backend().machines().map(Arc::new))
    }

    /// Keeps a job off the machines that `needs` rules out. Slurm has no allow-list: `--nodelist` demands
    /// every machine in it.
    pub fn place(&self, session: &Session, needs: &MachineRequirements, spec: &mut JobSpec) -> Result<()> {
        /// Names and architectures seldom change.
        const MAX_AGE: Duration = Duration::from_secs(30);
        // Slurm checks the queue itself. The other backends would ignore it.
        let queue = spec.queue.as_ref().filter(|_| !session.capabilities().runs_on_cluster);
        if let Some(queue) = queue
            && self.get(session, MAX_AGE)?.queue(queue).is_none()
        {
            return Err(invalid("queueName", format!("there is no queue {}", quoted(queue))));
        }
        if needs.picks_machines() {
            let cluster = self.get(session, MAX_AGE)?;
            let allowed: BTreeSet<_> =
                needs.select(&cluster)?.into_iter().map(|machine| &machine.name).collect();
            let names = cluster.machines.iter().map(|machine| &machine.name);
            spec.excluded_hosts = names.filter(|name| !allowed.contains(name)).cloned().collect();
            keep_exclusions(session, spec)?;
        }
        Ok(())
    }
}

/// An `--exclude` in the category or the native specification would replace ours, so the two are joined.
fn keep_exclusions(session: &Session, spec: &mut JobSpec) -> Result<()> {
    let resolved = session.resolve(spec)?;
    if let Some(theirs) =
        resolved.native_options()?.text("exclude").filter(|_| !spec.excluded_hosts.is_empty())
    {
        if theirs.contains('/') {
            return Err(invalid("candidateMachines", "it can't be combined with --exclude=FILE"));
        }
        spec.options
            .set("exclude", Some(format!("{},{theirs}", hostlist::fold(&spec.excluded_hosts)).into()));
    }
    Ok(())
}
