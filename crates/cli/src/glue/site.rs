//! A cluster as a grid sees it: queues that virtual organisations (VOs) share.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use drmaa_core::backend::Backend;
use drmaa_core::cluster::accounting::{Accounting, Association, Limits};
use drmaa_core::cluster::{Access, Cluster, Jobs, Queue};
use drmaa_core::error::{Error, Result};
use drmaa_core::sys::groups;

use super::share::Share;

/// What a complete tree says about the site that the scheduler doesn't know.
#[derive(Clone, Debug)]
pub struct Identity {
    pub site: String,
    pub host: String,
    /// The scheduler's name.
    pub product: String,
    /// The VOs to publish. If empty, those that accounting knows.
    pub vos: BTreeSet<String>,
}

pub struct Site<'a> {
    pub cluster: &'a Cluster,
    /// Now, as GLUE 2 writes it.
    pub time: String,
    /// By the queue's name.
    policies: HashMap<&'a str, Policies>,
    /// The VO of each group that has jobs.
    vos: HashMap<u32, String>,
}

/// The limits in one queue.
#[derive(Default)]
struct Policies {
    by_vo: BTreeMap<String, Limits>,
    /// For a VO without an association.
    otherwise: Limits,
}

/// Asks the user database about each user and group only once.
struct Directory<'a> {
    vo_of_group: &'a BTreeMap<String, String>,
    names: HashMap<u32, Option<String>>,
    /// Each user's groups, with the primary one first.
    groups: HashMap<String, Vec<u32>>,
    /// Whose users they are. Without it, they are this machine's.
    backend: Option<&'a dyn Backend>,
    failure: Option<Error>,
}

impl<'a> Site<'a> {
    /// A user's VO is the name of their primary group, or what `vo_of_group` has for that.
    pub fn new(
        cluster: &'a Cluster,
        accounting: &Accounting,
        vo_of_group: &BTreeMap<String, String>,
    ) -> Self {
        Self::with_directory(cluster, accounting, &mut Directory::new(vo_of_group, None))
    }

    /// [`Self::new`] with the users and groups of the machine that submits the backend's jobs.
    pub(crate) fn of_backend(
        backend: &dyn Backend,
        cluster: &'a Cluster,
        vo_of_group: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let mut directory = Directory::new(vo_of_group, Some(backend));
        let site = Self::with_directory(cluster, &backend.accounting(cluster)?, &mut directory);
        directory.failure.map_or(Ok(site), Err)
    }

    fn with_directory(cluster: &'a Cluster, accounting: &Accounting, directory: &mut Directory) -> Self {
        let mut policies = HashMap::new();
        for queue in &cluster.queues {
            let mut by_vo = BTreeMap::new();
            for (association, limits) in accounting.limits_in(queue) {
                if let Some(vo) = directory.vo_in(association, queue) {
                    by_vo.entry(vo).and_modify(|merged| *merged = limits.loosest(*merged)).or_insert(limits);
                }
            }
            policies.insert(queue.name.as_str(), Policies { by_vo, otherwise: accounting.limits_of(queue) });
        }
        let vos =
            cluster.jobs.iter().filter_map(|jobs| Some((jobs.group?, directory.vo(jobs.group?)?))).collect();
        let time = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        Self { cluster, time, policies, vos }
    }

    /// The VOs that get a view of the queue in a complete tree.
    pub(super) fn vos_in<'b>(&'b self, queue: &Queue, identity: &'b Identity) -> Vec<&'b str> {
        let admitted = self.policies[queue.name.as_str()].by_vo.keys();
        // Of a VO without users in accounting, nothing tells where it may run.
        let is_unknown = |vo| self.policies.values().all(|policies| !policies.by_vo.contains_key(vo));
        let named = identity.vos.iter().filter(|vo| self.has_policy(queue, vo) || is_unknown(*vo));
        let vos: Vec<_> = if identity.vos.is_empty() { admitted.collect() } else { named.collect() };
        vos.into_iter().map(String::as_str).collect()
    }

    /// Whether accounting lets any of the VO's users into the queue.
    pub(super) fn has_policy(&self, queue: &Queue, vo: &str) -> bool {
        self.policies[queue.name.as_str()].by_vo.contains_key(vo)
    }

    /// A queue as these VOs see it; with none, as everybody does.
    pub(super) fn share(&self, queue: &Queue, vos: &[&str]) -> Share {
        let policies = &self.policies[queue.name.as_str()];
        let limits: Vec<_> = match vos {
            [] => policies.by_vo.values().collect(),
            _ => vos.iter().filter_map(|vo| policies.by_vo.get(*vo)).collect(),
        };
        let limits = limits.into_iter().copied().reduce(Limits::loosest).unwrap_or(policies.otherwise);
        let is_theirs = |jobs: &&Jobs| {
            vos.is_empty()
                || jobs.group.and_then(|id| self.vos.get(&id)).is_some_and(|vo| vos.contains(&vo.as_str()))
        };
        Share::new(self.cluster, queue, limits, self.cluster.jobs_of(queue).filter(is_theirs))
    }
}

impl<'a> Directory<'a> {
    fn new(vo_of_group: &'a BTreeMap<String, String>, backend: Option<&'a dyn Backend>) -> Self {
        Self { vo_of_group, names: HashMap::new(), groups: HashMap::new(), backend, failure: None }
    }

    fn name(&mut self, group: u32) -> Option<String> {
        let look_up = || match self.backend {
            Some(backend) => backend.group_name(group).map_err(|error| self.failure = Some(error)).ok()?,
            None => groups::name(group),
        };
        self.names.entry(group).or_insert_with(look_up).clone()
    }

    fn groups_of(&mut self, user: &str) -> Vec<u32> {
        let look_up = || match self.backend {
            Some(backend) => {
                backend.groups_of(user).map_err(|error| self.failure = Some(error)).unwrap_or_default()
            }
            None => groups::all(user).unwrap_or_default(),
        };
        self.groups.entry(user.into()).or_insert_with(look_up).clone()
    }

    fn vo(&mut self, group: u32) -> Option<String> {
        self.name(group).map(|name| self.vo_of_group.get(&name).cloned().unwrap_or(name))
    }

    /// `None` for a user who is unknown here or whom the queue keeps out.
    fn vo_in(&mut self, association: &Association, queue: &Queue) -> Option<String> {
        let user = association.user.as_deref()?;
        // Slurm makes this association itself. Having no limits, it would lift those of every queue.
        let own_limits = Limits { fairshare: None, ..association.rules.each };
        if (user, association.account.as_str(), own_limits) == ("root", "root", Limits::default()) {
            return None;
        }
        let ids = self.groups_of(user);
        if queue.groups != Access::All {
            ids.iter().filter_map(|id| self.name(*id)).find(|name| queue.groups.admits(name))?;
        }
        self.vo(*ids.first()?)
    }
}
