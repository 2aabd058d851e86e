//! GLUE 1.3: a computing element (CE) for each queue, and a view of it for each VO.

use std::collections::HashSet;

use drmaa_core::cluster::{Machine, Tally};

use super::ldif::{Entry, percent_encode};
use super::share::Share;
use super::{Identity, Site};

/// What stands for no limit.
const UNSET: u64 = i32::MAX as u64;

/// The whole tree below `o=grid`.
pub fn tree(site: &Site, identity: &Identity) -> Vec<Entry> {
    let top = Entry::new(None, &["organization"], "o", "grid");
    let resource = Entry::new(Some(&top), &["MDS"], "Mds-Vo-name", "resource");
    let host = ascii(&identity.host);
    let cluster_id = format!("{host}/{}", ascii(&site.cluster.name));
    let (mut below, mut ce_ids, mut ce_keys) = (Vec::new(), Distinct::default(), Vec::new());
    for queue in &site.cluster.queues {
        let id = ce_ids.claim(format!("{cluster_id}-{}", ascii(&queue.name)));
        let (vos, share) = (site.vos_in(queue, identity), site.share(queue, &[]));
        let mut vo_ids = Distinct::default();
        let vo_ids: Vec<_> = vos.iter().map(|vo| vo_ids.claim(ascii(vo))).collect();
        let ce = entry(&resource, &["GlueCETop", "GlueCE"], "GlueCEUniqueID", &id)
            .with("GlueCEName", ascii(&queue.name))
            .with("GlueCEHostingCluster", &cluster_id)
            .with("GlueForeignKey", format!("GlueClusterUniqueID={cluster_id}"))
            .with("GlueCEInfoHostName", &host)
            .with("GlueCEInfoLRMSType", ascii(&identity.product))
            .with_all("GlueCEAccessControlBaseRule", vo_ids.iter().map(|vo| format!("VO:{vo}")))
            .with_all("GlueCECapability", share.gpu_notes());
        let ce = job_counts(computing_element(ce, site, &share), &share);
        let key = format!("GlueCEUniqueID={id}");
        below.push(ce.clone());
        for (vo, vo_id) in vos.iter().zip(vo_ids) {
            let share = site.share(queue, &[vo]);
            let view = entry(&ce, &["GlueClusterTop", "GlueVOView"], "GlueVOViewLocalID", &vo_id)
                .with("GlueChunkKey", &key)
                .with("GlueCEAccessControlBaseRule", format!("VO:{vo_id}"));
            below.push(job_counts(figures(view, &share), &share));
        }
        ce_keys.push(key);
    }
    let cluster = entry(&resource, &["GlueClusterTop", "GlueCluster"], "GlueClusterUniqueID", &cluster_id)
        .with("GlueClusterName", ascii(&site.cluster.name))
        .with("GlueForeignKey", format!("GlueSiteUniqueID={}", ascii(&identity.site)))
        .with_all("GlueForeignKey", ce_keys);
    let subclusters = site.cluster.kinds().into_iter().map(|(kind, machines)| {
        subcluster(&cluster, &format!("{cluster_id}/{}", ascii(&kind)), &machines)
            .with("GlueChunkKey", format!("GlueClusterUniqueID={cluster_id}"))
    });
    let subclusters: Vec<_> = subclusters.collect();
    [vec![top, resource, cluster], subclusters, below].concat()
}

/// Adds what changes in a CE.
pub(super) fn computing_element(entry: Entry, site: &Site, share: &Share) -> Entry {
    figures(entry.with_all("GlueCEInfoLRMSVersion", &site.cluster.version), share)
        .with("GlueCEStateStatus", share.state.word())
}

/// Adds what changes in both a CE and a view.
pub(super) fn figures(entry: Entry, share: &Share) -> Entry {
    let count = |limit: Option<u64>| limit.unwrap_or(UNSET).min(UNSET);
    let minutes = |seconds: Option<u64>| count(seconds.map(|seconds| seconds / 60));
    let Share { cpus, limits, .. } = share;
    entry
        .with_all("GlueCEInfoTotalCPUs", cpus.map(Tally::total))
        .with_all("GlueCEPolicyAssignedJobSlots", cpus.map(|cpus| cpus.free + cpus.used))
        .with_all("GlueCEStateFreeCPUs", cpus.map(|cpus| cpus.free))
        .with_all("GlueCEStateFreeJobSlots", cpus.map(|cpus| cpus.free))
        .with("GlueCEPolicyMaxCPUTime", minutes(limits.cpu_time))
        .with("GlueCEPolicyMaxObtainableCPUTime", minutes(limits.cpu_time))
        .with("GlueCEPolicyMaxTotalJobs", count(limits.submitted_jobs))
        .with("GlueCEPolicyMaxRunningJobs", count(limits.running_jobs))
        .with("GlueCEPolicyMaxWaitingJobs", count(share.max_waiting_jobs()))
        .with("GlueCEPolicyPriority", count(limits.fairshare))
        // The schema means the time that a job gets without asking.
        .with("GlueCEPolicyMaxWallClockTime", minutes(share.default_time))
        .with("GlueCEPolicyMaxObtainableWallClockTime", minutes(limits.wall_time))
        .with("GlueCEPolicyMaxSlotsPerJob", count(limits.cpus))
}

fn job_counts(entry: Entry, Share { jobs, .. }: &Share) -> Entry {
    entry
        .with("GlueCEStateTotalJobs", jobs.total())
        .with("GlueCEStateRunningJobs", jobs.running)
        .with("GlueCEStateWaitingJobs", jobs.waiting + jobs.suspended)
}

fn subcluster(cluster: &Entry, id: &str, machines: &[&Machine]) -> Entry {
    let (machine, count) = (machines[0], machines.len() as u64);
    entry(cluster, &["GlueClusterTop", "GlueSubCluster"], "GlueSubClusterUniqueID", id)
        .with("GlueSubClusterPhysicalCPUs", u64::from(machine.sockets) * count)
        .with("GlueSubClusterLogicalCPUs", machine.cpus * count)
        .with("GlueHostArchitectureSMPSize", machine.cpus)
        .with("GlueHostMainMemoryRAMSize", machine.memory_mb)
        .with_all("GlueHostArchitecturePlatformType", machine.architecture.as_deref().map(ascii))
}

fn entry(parent: &Entry, classes: &[&str], attribute: &str, id: &str) -> Entry {
    Entry::new(Some(parent), &[classes, &["GlueKey", "GlueSchemaVersion"]].concat(), attribute, id)
        .with("GlueSchemaVersionMajor", 1)
        .with("GlueSchemaVersionMinor", 3)
}

/// This schema's text attributes take nothing else.
fn ascii(text: &str) -> String {
    percent_encode(text, |byte| byte.is_ascii_graphic())
}

/// Keeps ids apart that differ only in letter case, which this schema ignores.
#[derive(Default)]
struct Distinct(HashSet<String>);

impl Distinct {
    fn claim(&mut self, mut id: String) -> String {
        while !self.0.insert(id.to_ascii_lowercase()) {
            id.push('~');
        }
        id
    }
}
