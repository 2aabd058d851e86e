//! The limits that an accounting database puts on users, and how Slurm combines them.

use std::collections::{BTreeMap, HashSet};

use super::{Access, Queue};

/// The most levels of accounts that are followed.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Accounting {
    /// By id.
    pub associations: BTreeMap<u32, Association>,
    /// By name.
    pub qualities: BTreeMap<String, Quality>,
    /// Whether a queue's list of accounts covers those below them.
    pub lists_cover_subaccounts: bool,
}

/// An account, or a user's place in one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Association {
    pub parent: Option<u32>,
    pub account: String,
    pub user: Option<String>,
    /// The one queue that it is for.
    pub queue: Option<String>,
    /// The quality of service of a job that names none.
    pub quality: String,
    pub rules: Rules,
}

/// A quality of service.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quality {
    pub beats_queue: bool,
    pub rules: Rules,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    /// On each user or job.
    pub each: Limits,
    /// On all of them together.
    pub group: Limits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub fairshare: Option<u64>,
    pub running_jobs: Option<u64>,
    /// Running and waiting.
    pub submitted_jobs: Option<u64>,
    /// This and the rest are for one job.
    pub wall_time: Option<u64>,
    pub cpu_time: Option<u64>,
    pub cpus: Option<u64>,
    pub memory_mb: Option<u64>,
}

/// The stricter of two limits.
pub fn stricter(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a.into_iter().chain(b).min()
}

impl Limits {
    /// What at least one of the two allows, with the smaller share.
    pub fn loosest(self, other: Self) -> Self {
        Self {
            fairshare: stricter(self.fairshare, other.fairshare),
            ..self.combine(other, |a, b| Some(a?.max(b?)))
        }
    }

    /// What both allow.
    #[doc(hidden)]
    pub fn strictest(self, other: Self) -> Self {
        self.combine(other, stricter)
    }

    fn combine(self, other: Self, pick: impl Fn(Option<u64>, Option<u64>) -> Option<u64>) -> Self {
        Self {
            fairshare: pick(self.fairshare, other.fairshare),
            running_jobs: pick(self.running_jobs, other.running_jobs),
            submitted_jobs: pick(self.submitted_jobs, other.submitted_jobs),
            wall_time: pick(self.wall_time, other.wall_time),
            cpu_time: pick(self.cpu_time, other.cpu_time),
            cpus: pick(self.cpus, other.cpus),
            memory_mb: pick(self.memory_mb, other.memory_mb),
        }
    }
}

impl Rules {
    /// These, with `weaker` wherever they set nothing.
    fn or(self, weaker: Self) -> Self {
        Self {
            each: self.each.combine(weaker.each, Option::or),
            group: self.group.combine(weaker.group, Option::or),
        }
    }

    fn limits(self) -> Limits {
        self.each.combine(self.group, stricter)
    }
}

impl Accounting {
    /// The limits of a queue's own quality of service.
    pub fn limits_of(&self, queue: &Queue) -> Limits {
        self.rules_of(queue).limits()
    }

    /// Each association through which a user can submit to the queue, with all the limits on it there.
    pub fn limits_in(&self, queue: &Queue) -> Vec<(&Association, Limits)> {
        let users = self.associations.values().filter(|association| association.user.is_some());
        let is_specific = |association: &Association| association.queue.as_ref() == Some(&queue.name);
        let replaced: HashSet<_> =
            users.clone().filter(|a| is_specific(a)).map(|a| (&a.user, &a.account)).collect();
        users
            .filter(|a| is_specific(a) || a.queue.is_none() && !replaced.contains(&(&a.user, &a.account)))
            .filter(|association| self.is_admitted(association, &queue.accounts))
            .map(|association| (association, self.limits(association, queue)))
            .collect()
    }

    /// The limits on one user's job. Without a `quality`, it has the association's own.
    #[doc(hidden)]
    pub fn limits_on(&self, user: &str, account: &str, quality: Option<&str>, queue: &Queue) -> Limits {
        match self.association_of(user, account, queue) {
            Some(it) => self.limits(
                &Association { quality: quality.unwrap_or(&it.quality).to_lowercase(), ..it.clone() },
                queue,
            ),
            None => self.limits_of(queue),
        }
    }

    /// The limits that one user's job shares with others, whichever of them Slurm lets decide.
    #[doc(hidden)]
    pub fn shared_limits_on(
        &self,
        user: &str,
        account: &str,
        quality: Option<&str>,
        queue: &Queue,
    ) -> Limits {
        let association = self.association_of(user, account, queue);
        let quality = quality.or(association.map(|it| it.quality.as_str()));
        let of_quality = quality.and_then(|name| self.qualities.get(&name.to_lowercase())).map(|it| it.rules);
        let all =
            association.into_iter().flat_map(|it| self.lineage(it)).map(|it| it.rules).chain(of_quality);
        all.fold(self.rules_of(queue).group, |limits, rules| limits.strictest(rules.group))
    }

    fn association_of(&self, user: &str, account: &str, queue: &Queue) -> Option<&Association> {
        let is_theirs =
            |it: &&Association| it.user.as_deref() == Some(user) && it.account.eq_ignore_ascii_case(account);
        let applies = |it: &&Association| it.queue.as_ref().is_none_or(|name| *name == queue.name);
        self.associations.values().filter(is_theirs).filter(applies).max_by_key(|it| it.queue.is_some())
    }

    /// For each limit, the first that sets it decides: the queue's quality, the job's, the association.
    fn limits(&self, association: &Association, queue: &Queue) -> Limits {
        let inherited = self.lineage(association).fold(Rules::default(), |below, above| Rules {
            each: below.each.combine(above.rules.each, Option::or),
            group: below.group.combine(above.rules.group, stricter),
        });
        let qualities = match self.qualities.get(&association.quality) {
            Some(quality) if quality.beats_queue => quality.rules.or(self.rules_of(queue)),
            Some(quality) => self.rules_of(queue).or(quality.rules),
            None => self.rules_of(queue),
        };
        qualities.or(inherited).limits()
    }

    fn rules_of(&self, queue: &Queue) -> Rules {
        queue
            .qos
            .as_ref()
            .and_then(|name| self.qualities.get(name))
            .map_or(Rules::default(), |quality| quality.rules)
    }

    fn is_admitted(&self, association: &Association, access: &Access) -> bool {
        let levels = if self.lists_cover_subaccounts { MAX_DEPTH } else { 1 };
        let mut admitted = self.lineage(association).take(levels).map(|above| access.admits(&above.account));
        if matches!(access, Access::Only(_)) { admitted.any(|is| is) } else { admitted.all(|is| is) }
    }

    /// The association, then its parents.
    fn lineage<'a>(&'a self, association: &'a Association) -> impl Iterator<Item = &'a Association> {
        std::iter::successors(Some(association), |below| self.associations.get(&below.parent?))
            .take(MAX_DEPTH)
    }
}
