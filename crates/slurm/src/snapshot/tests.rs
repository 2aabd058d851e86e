//! On what three releases printed for the scene that `tests/harness/record-snapshot` sets.

use drmaa_core::cluster::accounting::{Accounting, Limits};
use drmaa_core::cluster::{Access, AllocationUnit, Condition, Memory, Phase, Queue, QueueState, Tally};

use super::*;

const RELEASES: [&str; 3] = ["22.05", "24.11", "26.05"];

fn recording(release: &str, name: &str) -> String {
    let file = format!("{}/../../tests/data/snapshots/{release}/{name}.txt", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(file).unwrap()
}

fn recorded(release: &str) -> Cluster {
    let [config, partitions, nodes, jobs] =
        ["config", "partitions", "nodes", "jobs"].map(|name| recording(release, name));
    let settings = config.lines().filter_map(|line| line.split_once('='));
    let settings = settings.map(|(key, value)| (key.trim().into(), value.trim().into())).collect();
    parse(&settings, &partitions, &nodes, &jobs).unwrap()
}

fn recorded_accounting(release: &str) -> Accounting {
    accounting::parse(&recording(release, "associations"), &recording(release, "qos"), release).unwrap()
}

#[test]
fn settings() {
    for release in RELEASES {
        let cluster = recorded(release);
        assert!(cluster.version.unwrap().starts_with(release) && cluster.has_accounting);
        assert_eq!((cluster.name.as_str(), cluster.virtual_memory_percent), ("sandbox", Some(110)));
    }
}

#[test]
fn machines() {
    for release in RELEASES {
        let cluster = recorded(release);
        let [n1, n2, n3, n4] = &cluster.machines[..] else { panic!("{:?}", cluster.machines) };
        let tally = |free, used, unavailable| Tally { free, used, unavailable };
        assert_eq!(
            [n1, n2, n3].map(|node| node.cpu_tally()),
            [tally(2, 2, 0), tally(0, 0, 4), tally(0, 0, 4)]
        );
        assert_eq!((n2.condition, n2.reason.as_deref()), (Condition::Drained, Some("fan State=IDLE")));
        assert_eq!((n3.condition, n3.features.join(" ")), (Condition::Reserved, "new avx512".into()));
        assert_eq!(n3.reservation.as_deref(), (release != "22.05").then_some("kept"));
        assert_eq!((n4.gpu_tally(), n4.memory_mb, n4.used_memory_mb), (tally(1, 1, 0), 4000, 700));
        assert_eq!((n4.sockets, n4.cores_per_socket, n4.threads_per_core), (1, 4, 1));
        assert_eq!(
            [&n4.architecture, &n4.os, &n4.os_release].map(|text| text.as_deref().unwrap()),
            ["x86_64", "Linux", "6.1.0-18-amd64"]
        );
        assert!(n4.load.is_some() && n4.queues == ["main", "gpu"]);
    }
}

#[test]
fn queues() {
    for release in RELEASES {
        let cluster = recorded(release);
        let capped = Queue {
            name: "capped".into(),
            default_time: Some(1800),
            max_time: Some(7200),
            max_machines: Some(2),
            max_cpus_per_machine: Some(3),
            counts_memory: true,
            default_memory: Some(Memory::PerMachine(300)),
            max_memory: Some(Memory::PerMachine(1000)),
            grain: AllocationUnit::Core,
            qos: Some("brief".into()),
            accounts: Access::Except(Vec::new()),
            ..Queue::default()
        };
        assert_eq!(cluster.queue("capped"), Some(&capped));
        let closed = cluster.queue("closed-with-a-name-of-some-length").unwrap();
        assert_eq!((closed.state, closed.max_time), (QueueState::Inactive, None));
        assert_eq!([closed.default_memory, closed.max_memory], [100, 500].map(|mb| Some(Memory::PerCpu(mb))));
        assert!(closed.accounts.admits("physics") && !closed.accounts.admits("root"));
        assert!(cluster.queues[0].is_default && cluster.queues[0].max_time == Some(172_800));
        assert_eq!(cluster.machines_of(cluster.queue("empty").unwrap()).count(), 0);
        assert_eq!(cluster.queue("whole").unwrap().grain, AllocationUnit::Machine);
    }
}

#[test]
fn jobs() {
    for release in RELEASES {
        let cluster = recorded(release);
        let counts = |queue| {
            let jobs = cluster.jobs_of(cluster.queue(queue).unwrap());
            [Phase::Running, Phase::Queued, Phase::Blocked].map(|phase| {
                jobs.clone().filter(|jobs| jobs.phase == phase).map(|jobs| jobs.count).sum::<u64>()
            })
        };
        assert_eq!(["main", "short", "gpu"].map(counts), [[1, 1, 9], [0, 0, 9], [1, 0, 0]], "{release}");
        let queued = &cluster.jobs.iter().find(|jobs| jobs.phase == Phase::Queued).unwrap().request;
        assert!(queued.constraint.matches(&["new"]) && !queued.constraint.matches(&["old"]));
        assert!(queued.hosts.contains("n4") && queued.excluded_hosts.contains("n1"));
        assert_eq!((queued.gres_per_machine[0].name.as_str(), queued.gres_per_machine[0].count), ("gpu", 2));
    }
}

#[test]
fn limits_from_accounting() {
    for release in RELEASES {
        let (cluster, accounting) = (recorded(release), recorded_accounting(release));
        let limits = |user: &str, queue| {
            let mut found = accounting.limits_in(cluster.queue(queue).unwrap()).into_iter();
            found.find_map(|(association, limits)| {
                (association.user.as_deref() == Some(user)).then_some(limits)
            })
        };
        let own = Limits {
            fairshare: Some(12),
            running_jobs: Some(5),
            submitted_jobs: Some(20),
            wall_time: Some(3600),
            cpu_time: Some(36_000),
            cpus: Some(4),
            memory_mb: Some(2048),
        };
        assert_eq!(limits("daemon", "main"), Some(own));
        // A quality of service beats the association, be it stricter or not.
        let brief = |other| Limits { running_jobs: Some(3), wall_time: Some(1200), cpus: Some(6), ..other };
        assert_eq!(limits("daemon", "capped"), Some(brief(own)));
        let inherited = Limits { fairshare: Some(3), submitted_jobs: Some(70), ..Limits::default() };
        assert_eq!((limits("bin", "short"), limits("bin", "main")), (Some(brief(inherited)), None));
        assert_eq!(limits("root", "closed-with-a-name-of-some-length"), None);
        let for_root = Queue { accounts: Access::Only(vec!["root".into()]), ..Queue::default() };
        assert_eq!(accounting.limits_in(&for_root).len(), if release == "22.05" { 1 } else { 2 });
    }
}

#[test]
fn flags_decide_a_nodes_condition() {
    for (states, condition) in [
        ("idle mixed+completing allocated idle+cloud+dynamic_norm idle+power_down", Condition::Ready),
        ("idle+cloud+powered_down mixed+not_responding+powering_up", Condition::Asleep),
        ("idle+planned", Condition::Planned),
        ("idle+maintenance+reserved", Condition::Reserved),
        ("mixed+drain idle+fail idle+drain+powered_down", Condition::Drained),
        ("down future unknown idle+not_responding idle+drain+invalid_reg down+powered_down", Condition::Down),
    ] {
        states.split(' ').for_each(|state| assert_eq!(nodes::condition(state), condition, "{state}"));
    }
}

#[test]
fn a_cut_record_is_an_error() {
    let error = parse(&Settings::new(), "", "NodeName=n1 CoresPerSocket=4\n", "").unwrap_err();
    assert_eq!(error.message, "scontrol printed no readable State for \"n1\"");
}
