//! GLUE 2.0: one computing service, with a share for each queue and for each VO in it.

use drmaa_core::cluster::{JobCounts, Machine, Queue, QueueState, Tally};

use super::ldif::{Entry, percent_encode};
use super::share::{ServingState, Share};
use super::{Identity, Site};

/// For how many seconds a reader may trust an entry.
const VALIDITY: u32 = 600;

struct Tree<'a> {
    site: &'a Site<'a>,
    identity: &'a Identity,
    /// The service's id, with which all others start.
    id: String,
}

/// The whole tree below `o=glue`.
pub fn tree(site: &Site, identity: &Identity) -> Vec<Entry> {
    let cluster = site.cluster;
    let id = format!("urn:ogf:{}:{}", uri(&identity.host), uri(&cluster.name));
    let tree = Tree { site, identity, id };
    let top = Entry::new(None, &["organization"], "o", "glue");
    let group = Entry::new(Some(&top), &["GLUE2Group"], "GLUE2GroupID", "resource");
    let domain =
        tree.entry(&top, "Domain", "AdminDomain", &identity.site).with("GLUE2EntityName", &identity.site);
    let service = tree
        .entry(&group, "Service", "ComputingService", &tree.id)
        .with("GLUE2EntityName", &cluster.name)
        .with("GLUE2ServiceType", "org.ogf.drmaa")
        .with("GLUE2ServiceCapability", "executionmanagement.jobexecution")
        .with("GLUE2ServiceQualityLevel", "production")
        .with("GLUE2ServiceAdminDomainForeignKey", &identity.site);
    let service = job_counts(service, "GLUE2ComputingService", JobCounts::of(&cluster.jobs));

    let mut entries = vec![top, group, domain, service.clone(), tree.manager(&service)];
    entries.extend(tree.endpoint(&service));
    let kinds = cluster.kinds();
    entries.extend(kinds.iter().map(|(kind, machines)| tree.environment(&service, kind, machines)));
    for queue in &cluster.queues {
        let serves = |machine: &&Machine| machine.queues.contains(&queue.name);
        let kinds = kinds.iter().filter(|(_, machines)| machines.iter().any(serves));
        let environments: Vec<_> = kinds.map(|(kind, _)| tree.environment_id(kind)).collect();
        for vo in [None].into_iter().chain(site.vos_in(queue, identity).into_iter().map(Some)) {
            entries.extend(tree.share(&service, queue, vo, &environments));
        }
    }
    entries
}

impl Tree<'_> {
    fn entry(&self, parent: &Entry, base: &str, class: &str, id: &str) -> Entry {
        let [base, class] = [base, class].map(|name| format!("GLUE2{name}"));
        Entry::new(Some(parent), &["GLUE2Entity", &base, &class], &format!("{base}ID"), id)
            .with("GLUE2EntityCreationTime", &self.site.time)
            .with("GLUE2EntityValidity", VALIDITY)
    }

    fn manager(&self, service: &Entry) -> Entry {
        let machines = self.site.cluster.machines.iter();
        let cpus: Tally = machines.clone().map(Machine::cpu_tally).sum();
        let gpus = machines.clone().map(Machine::gpu_tally).sum();
        self.entry(service, "Manager", "ComputingManager", &format!("{}:manager", self.id))
            .with("GLUE2ManagerProductName", &self.identity.product)
            .with_all("GLUE2ManagerProductVersion", &self.site.cluster.version)
            .with("GLUE2ManagerServiceForeignKey", &self.id)
            .with("GLUE2ComputingManagerComputingServiceForeignKey", &self.id)
            .with(
                "GLUE2ComputingManagerTotalPhysicalCPUs",
                machines.map(|m| u64::from(m.sockets)).sum::<u64>(),
            )
            .with("GLUE2ComputingManagerTotalLogicalCPUs", cpus.total())
            .with("GLUE2ComputingManagerTotalSlots", cpus.free + cpus.used)
            .with_all("GLUE2EntityOtherInfo", Share { gpus, ..Share::default() }.gpu_notes())
    }

    /// The endpoint and its access policy.
    fn endpoint(&self, service: &Entry) -> [Entry; 2] {
        let (id, cluster) = (format!("{}:endpoint", self.id), self.site.cluster);
        let is_open = cluster.queues.iter().any(|queue| queue.state == QueueState::Up);
        let state = if is_open { ServingState::Production } else { ServingState::Closed };
        let has_machines = cluster.machines.iter().any(Machine::is_available);
        let endpoint = self
            .entry(service, "Endpoint", "ComputingEndpoint", &id)
            .with("GLUE2EndpointURL", format!("drmaa://{}/{}", uri(&self.identity.host), uri(&cluster.name)))
            .with("GLUE2EndpointInterfaceName", "org.ogf.drmaa")
            .with("GLUE2EndpointQualityLevel", "production")
            .with("GLUE2EndpointHealthState", if has_machines { "ok" } else { "critical" })
            .with("GLUE2EndpointServingState", state.word().to_lowercase())
            .with("GLUE2EndpointServiceForeignKey", &self.id)
            .with("GLUE2ComputingEndpointComputingServiceForeignKey", &self.id);
        let vos: Vec<_> = self.identity.vos.iter().map(String::as_str).collect();
        let policy =
            self.policy(&endpoint, "AccessPolicy", &id, &vos).with("GLUE2AccessPolicyEndpointForeignKey", id);
        [endpoint, policy]
    }

    /// Admits these VOs; with none, everybody.
    fn policy(&self, parent: &Entry, class: &str, parent_id: &str, vos: &[&str]) -> Entry {
        self.entry(parent, "Policy", class, &format!("{parent_id}:policy"))
            .with("GLUE2PolicyScheme", "org.glite.standard")
            .with_all("GLUE2PolicyRule", vos.is_empty().then_some("ALL"))
            .with_all("GLUE2PolicyRule", vos.iter().map(|vo| format!("VO:{vo}")))
            .with_all("GLUE2PolicyUserDomainForeignKey", vos)
    }

    fn environment_id(&self, kind: &str) -> String {
        format!("{}:environment:{}", self.id, uri(kind))
    }

    fn environment(&self, service: &Entry, kind: &str, machines: &[&Machine]) -> Entry {
        let (machine, manager) = (machines[0], format!("{}:manager", self.id));
        let count = |wanted: fn(&Machine) -> bool| machines.iter().filter(|machine| wanted(machine)).count();
        self.entry(service, "Resource", "ExecutionEnvironment", &self.environment_id(kind))
            .with("GLUE2ResourceManagerForeignKey", &manager)
            .with("GLUE2ExecutionEnvironmentComputingManagerForeignKey", &manager)
            .with(
                "GLUE2ExecutionEnvironmentPlatform",
                machine.architecture.as_deref().unwrap_or("UNDEFINEDVALUE"),
            )
            .with(
                "GLUE2ExecutionEnvironmentOSFamily",
                machine.os.as_deref().unwrap_or("Linux").to_lowercase(),
            )
            .with("GLUE2ExecutionEnvironmentMainMemorySize", machine.memory_mb)
            .with("GLUE2ExecutionEnvironmentPhysicalCPUs", machine.sockets)
            .with("GLUE2ExecutionEnvironmentLogicalCPUs", machine.cpus)
            .with("GLUE2ExecutionEnvironmentConnectivityIn", "undefined")
            .with("GLUE2ExecutionEnvironmentConnectivityOut", "undefined")
            .with("GLUE2ExecutionEnvironmentTotalInstances", machines.len())
            .with("GLUE2ExecutionEnvironmentUsedInstances", count(|machine| machine.used_cpus > 0))
            .with("GLUE2ExecutionEnvironmentUnavailableInstances", count(|machine| !machine.is_available()))
    }

    /// A share and, if it is known to admit anybody, its mapping policy.
    fn share(&self, service: &Entry, queue: &Queue, vo: Option<&str>, environments: &[String]) -> Vec<Entry> {
        let for_vo = vo.map_or(String::new(), |vo| format!(":vo:{}", uri(vo)));
        let (id, endpoint) =
            (format!("{}:share:{}{for_vo}", self.id, uri(&queue.name)), format!("{}:endpoint", self.id));
        let share = self.site.share(queue, vo.as_slice());
        let entry = self
            .entry(service, "Share", "ComputingShare", &id)
            .with("GLUE2ComputingShareMappingQueue", &queue.name)
            .with("GLUE2ShareServiceForeignKey", &self.id)
            .with("GLUE2ComputingShareComputingServiceForeignKey", &self.id)
            .with("GLUE2ShareEndpointForeignKey", &endpoint)
            .with("GLUE2ComputingShareComputingEndpointForeignKey", &endpoint)
            .with_all("GLUE2ShareResourceForeignKey", environments)
            .with_all("GLUE2ComputingShareExecutionEnvironmentForeignKey", environments)
            .with_all("GLUE2EntityOtherInfo", share.gpu_notes());
        let entry = job_counts(figures(entry, &share), "GLUE2ComputingShare", share.jobs)
            .with("GLUE2ComputingShareRequestedSlots", share.requested_cpus);
        let is_for_all =
            self.identity.vos.is_empty() && queue.groups.admits_all() && queue.accounts.admits_all();
        let vos = match vo {
            Some(vo) => vec![vo],
            None if is_for_all => Vec::new(),
            None => self.site.vos_in(queue, self.identity),
        };
        if vos.is_empty() && !is_for_all {
            return vec![entry];
        }
        let policy =
            self.policy(&entry, "MappingPolicy", &id, &vos).with("GLUE2MappingPolicyShareForeignKey", id);
        vec![entry, policy]
    }
}

/// Adds what changes in a share.
pub(super) fn figures(entry: Entry, share: &Share) -> Entry {
    let count = |limit: Option<u64>| limit.unwrap_or(u64::MAX).min(u32::MAX.into());
    let amount = |limit: Option<u64>| limit.unwrap_or(u64::MAX);
    let Share { cpus, limits, .. } = share;
    let virtual_memory = match limits.memory_mb {
        Some(real) => share.virtual_memory_percent.map(|percent| real.saturating_mul(percent) / 100),
        None => Some(u64::MAX),
    };
    entry
        .with("GLUE2ComputingShareDefaultCPUTime", amount(limits.cpu_time))
        .with("GLUE2ComputingShareMaxCPUTime", amount(limits.cpu_time))
        .with("GLUE2ComputingShareDefaultWallTime", amount(share.default_time))
        .with("GLUE2ComputingShareMaxWallTime", amount(limits.wall_time))
        .with("GLUE2ComputingShareMaxSlotsPerJob", count(limits.cpus))
        .with("GLUE2ComputingShareMaxTotalJobs", count(limits.submitted_jobs))
        .with("GLUE2ComputingShareMaxRunningJobs", count(limits.running_jobs))
        .with("GLUE2ComputingShareMaxUserRunningJobs", count(limits.running_jobs))
        .with("GLUE2ComputingShareMaxWaitingJobs", count(share.max_waiting_jobs()))
        .with_all("GLUE2ComputingShareFreeSlots", cpus.map(|cpus| cpus.free))
        .with_all("GLUE2ComputingShareUsedSlots", cpus.map(|cpus| cpus.used))
        .with("GLUE2ComputingShareMaxMainMemory", amount(limits.memory_mb))
        .with_all("GLUE2ComputingShareMaxVirtualMemory", virtual_memory)
        .with("GLUE2ComputingShareServingState", share.state.word().to_lowercase())
}

fn job_counts(entry: Entry, class: &str, jobs: JobCounts) -> Entry {
    [
        ("Total", jobs.total()),
        ("Running", jobs.running),
        ("Waiting", jobs.waiting),
        ("Suspended", jobs.suspended),
    ]
    .into_iter()
    .fold(entry, |entry, (kind, count)| entry.with(&format!("{class}{kind}Jobs"), count))
}

/// A name as one part of an id, which is a URI.
fn uri(name: &str) -> String {
    percent_encode(name, |byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}
