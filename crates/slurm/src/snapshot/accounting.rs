//! Associations and qualities of service, from `sacctmgr`.

use std::collections::BTreeSet;

use drmaa_core::cluster::Cluster;
use drmaa_core::cluster::accounting::{Accounting, Association, Limits, Quality, Rules};
use drmaa_core::error::{Error, ErrorKind, Result, quoted};
use drmaa_core::job::options::values;

use crate::transport::commands::Commands;

/// In both lists the name comes last, as it may hold the separator, after the eight fields that [`rules`] reads.
const ASSOCIATIONS: &str = "format=ID,ParentID,User,Partition,Share,QOS,DefaultQOS,\
    MaxJobs,MaxSubmitJobs,MaxWall,MaxTRESMins,MaxTRES,GrpJobs,GrpSubmitJobs,GrpTRES,Account";
const QUALITIES: &str =
    "format=Flags,MaxJobsPU,MaxSubmitJobsPU,MaxWall,MaxTRESMins,MaxTRES,GrpJobs,GrpSubmitJobs,GrpTRES,Name";

impl Commands {
    /// The limits that slurmdbd holds for a cluster.
    pub fn accounting(&self, cluster: &Cluster) -> Result<Accounting> {
        let associations =
            self.show(&["associations", &format!("cluster={}", cluster.name), ASSOCIATIONS])?;
        parse(&associations, &self.show(&["qos", QUALITIES])?, cluster.version.as_deref().unwrap_or_default())
    }

    /// The same without other users, and the caller's default account. A quality's limits on all of one user's or
    /// account's jobs, or on one node, count as limits on the group.
    pub(crate) fn own_accounting(&self, cluster: &Cluster) -> Result<(Accounting, String)> {
        let (user, on_cluster) = (self.user_name()?, format!("cluster={}", cluster.name));
        // The empty name stands for the accounts themselves.
        let mut associations = String::new();
        for name in [user.as_str(), ""] {
            associations +=
                &self.show(&["associations", &on_cluster, &format!("users={name}"), ASSOCIATIONS])?;
        }
        let shared = self.show(&["qos", &QUALITIES.replace("=", "=MaxTRESPU,MaxTRESPA,MaxTRESPerNode,")])?;
        let mut accounting = parse(&associations, "", cluster.version.as_deref().unwrap_or_default())?;
        accounting.qualities = rows(&shared, 13, quality_with_shared_limits)?;
        let own = accounting.associations.values().filter(|association| association.user.is_some());
        let default_account = match &Vec::from_iter(BTreeSet::from_iter(own.map(|it| &it.account)))[..] {
            [only] => only.to_string(),
            _ => self
                .show(&["user", &format!("name={user}"), &on_cluster, "format=DefaultAccount"])?
                .trim()
                .into(),
        };
        Ok((accounting, default_account))
    }

    fn show(&self, what: &[&str]) -> Result<String> {
        self.run("sacctmgr", ["--noheader", "--parsable2", "show"].iter().chain(what))
    }
}

/// Reads what that release's `sacctmgr` printed.
pub fn parse(associations: &str, qualities: &str, release: &str) -> Result<Accounting> {
    Ok(Accounting {
        associations: rows(associations, 16, association)?,
        qualities: rows(qualities, 10, quality)?,
        lists_cover_subaccounts: release >= "23.02",
    })
}

fn rows<T, C: FromIterator<T>>(text: &str, fields: usize, read: fn(&[&str]) -> Option<T>) -> Result<C> {
    let unreadable = |line| -> Error {
        ErrorKind::Communication
            .because(format!("sacctmgr printed a line that can't be read: {}", quoted(line)))
    };
    let row =
        |line| read(&str::splitn(line, fields, '|').collect::<Vec<_>>()).ok_or_else(|| unreadable(line));
    text.lines().filter(|line| !line.is_empty()).map(row).collect()
}

fn association(fields: &[&str]) -> Option<(u32, Association)> {
    let [id, parent, user, queue, share, qualities, default_quality, limits @ .., account] = fields else {
        return None;
    };
    let set = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let only_quality = || set(qualities).filter(|list| !list.contains(','));
    let mut rules = rules(limits)?;
    // `parent` leaves it to be inherited.
    rules.each.fairshare = share.parse().ok();
    let association = Association {
        parent: parent.parse().ok(),
        account: account.to_string(),
        user: set(user),
        queue: set(queue),
        quality: set(default_quality).or_else(only_quality).unwrap_or("normal".into()),
        rules,
    };
    Some((id.parse().ok()?, association))
}

fn quality(fields: &[&str]) -> Option<(String, Quality)> {
    let [flags, limits @ .., name] = fields else { return None };
    let beats_queue = flags.split(',').any(|flag| flag == "OverPartQOS");
    Some((name.to_string(), Quality { beats_queue, rules: rules(limits)? }))
}

fn quality_with_shared_limits(fields: &[&str]) -> Option<(String, Quality)> {
    let (shared, rest) = fields.split_at_checked(3)?;
    let (name, mut quality) = quality(rest)?;
    quality.rules.group =
        shared.iter().fold(quality.rules.group, |limits, list| limits.strictest(amounts(list)));
    Some((name, quality))
}

fn amounts(resources: &str) -> Limits {
    Limits {
        cpus: resource(resources, "cpu=").and_then(values::number),
        memory_mb: resource(resources, "mem=").and_then(values::printed_megabytes),
        ..Limits::default()
    }
}

fn rules(fields: &[&str]) -> Option<Rules> {
    let [running, submitted, wall, minutes, per_job, all_running, all_submitted, in_all] = fields else {
        return None;
    };
    let counts = |running: &str, submitted: &str, resources| Limits {
        running_jobs: running.parse().ok(),
        submitted_jobs: submitted.parse().ok(),
        ..amounts(resources)
    };
    let each = Limits {
        wall_time: values::time_limit(wall).flatten(),
        cpu_time: resource(minutes, "cpu=").and_then(|text| values::number::<u64>(text)?.checked_mul(60)),
        ..counts(running, submitted, per_job)
    };
    Some(Rules { each, group: counts(all_running, all_submitted, in_all) })
}

pub(crate) fn resource<'a>(list: &'a str, prefix: &str) -> Option<&'a str> {
    list.split(',').find_map(|item| item.strip_prefix(prefix))
}
