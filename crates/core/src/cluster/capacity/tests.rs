use super::*;
use crate::cluster::{AllocationUnit, Jobs, Memory};
use crate::gres::Gres;
use crate::job::options::Options;

/// `a` and `b` are old and have 4 CPUs; `c` is new, with 8 CPUs and 2 GPUs. Each CPU has 1000 MB.
fn cluster() -> Cluster {
    let machine = |name: &str, feature: &str, cpus: u32, gres| Machine {
        name: name.into(),
        queues: vec!["main".into()],
        features: vec![feature.into()],
        sockets: 1,
        cores_per_socket: cpus / 2,
        threads_per_core: 2,
        cpus: cpus.into(),
        memory_mb: u64::from(cpus) * 1000,
        gres: Gres::parse(gres, "").unwrap(),
        ..Machine::default()
    };
    let queue = Queue {
        name: "main".into(),
        is_default: true,
        max_time: Some(3600),
        counts_memory: true,
        default_memory: Some(Memory::PerCpu(100)),
        ..Queue::default()
    };
    Cluster {
        machines: vec![
            machine("a", "old", 4, ""),
            machine("b", "old", 4, ""),
            machine("c", "new", 8, "gpu:t4:2"),
        ],
        queues: vec![queue],
        ..Cluster::default()
    }
}

fn request(options: &str) -> JobShape {
    JobShape::of(&Options::parse(options).unwrap()).unwrap()
}

#[test]
fn long_values_are_refused_with_their_limit() {
    for (option, item, limit) in
        [("gres", "gpu,", "256 items"), ("gpus", "9P,", "256 items"), ("constraint", "a&", "4096 bytes")]
    {
        let options = Options::parse(&format!("--{option}={}a", item.repeat(3000))).unwrap();
        assert!(JobShape::of(&options).unwrap_err().message.ends_with(limit));
    }
}

/// Free and live.
fn room(cluster: &Cluster, options: &str) -> [u64; 2] {
    [Capacity::free(cluster), Capacity::live(cluster)]
        .map(|mut capacity| capacity.claim(&request(options), u64::MAX))
}

#[test]
fn the_scarcest_resource_decides() {
    for (options, jobs) in [
        ("", 16),
        ("-C old", 8),
        ("-c3", 4),
        ("--mem=3G", 4),
        ("--mem=0", 3),
        ("--mem-per-cpu=2000", 8),
        ("--exclusive", 3),
        ("--exclusive=user", 16),
        ("--gres=gpu", 2),
        ("--gres=gpu:a100:1", 0),
        ("--gpus=t4:2", 1),
        ("--gpus-per-task=1 -n2", 1),
        ("--gres=gpu:1 --mem-per-gpu=5G", 1),
        ("--gpus=1 --cpus-per-gpu=5", 1),
        ("-n5", 3),
        ("-n16", 1),
        ("-n17", 0),
        ("-n17 --overcommit", 16),
        ("-N1 -n5", 1),
        ("-N2 -n12", 1),
        ("-N2 -n13", 0),
        ("-N3", 4),
        ("-N2 --ntasks-per-node=4", 2),
        ("-w a", 4),
        ("-w a -n9", 1),
        ("-w a -n9 -N1", 0),
        ("-w a -c5", 0),
        ("-w a -N2 -C new", 0),
        ("-w absent -N2", 0),
        ("-x a,c", 4),
        ("-t 61", 0),
        ("-t 61 --time-min=5", 16),
    ] {
        assert_eq!(room(&cluster(), options), [jobs; 2], "{options}");
    }
}

#[test]
fn conditions() {
    for (condition, expected) in [
        (Condition::Ready, [5, 8]),
        (Condition::Asleep, [4, 8]),
        (Condition::Planned, [4, 8]),
        (Condition::Reserved, [4, 4]),
        (Condition::Drained, [4, 4]),
        (Condition::Down, [4, 4]),
    ] {
        let mut cluster = cluster();
        (cluster.machines[0].condition, cluster.machines[0].used_cpus) = (condition, 3);
        assert_eq!(room(&cluster, "-C old"), expected, "{condition:?}");
        assert_eq!(room(&cluster, "-C old --exclusive")[0], 1);
    }
}

#[test]
fn a_reservation_is_room_for_its_own_jobs() {
    let mut cluster = cluster();
    (cluster.machines[0].condition, cluster.machines[0].reservation) =
        (Condition::Reserved, Some("ours".into()));
    assert_eq!(room(&cluster, "--reservation=ours"), [4, 4]);
    assert_eq!(room(&cluster, "--reservation=later"), [12, 12]);
}

#[test]
fn the_queue_shapes_what_a_job_takes() {
    let with = |change: fn(&mut Queue), options| {
        let mut cluster = cluster();
        change(&mut cluster.queues[0]);
        room(&cluster, options)[1]
    };
    assert_eq!(with(|queue| queue.grain = AllocationUnit::Core, ""), 8);
    assert_eq!(with(|queue| queue.grain = AllocationUnit::Machine, ""), 3);
    assert_eq!(with(|queue| queue.default_memory = None, ""), 3);
    assert_eq!(with(|queue| queue.counts_memory = false, "--mem=5G"), 8);
    assert_eq!(with(|queue| queue.max_cpus_per_machine = Some(3), ""), 9);
    assert_eq!(with(|queue| queue.max_machines = Some(1), "-n9"), 0);
    assert_eq!(with(|queue| queue.max_memory = Some(Memory::PerCpu(500)), "--mem=2000"), 4);
    assert_eq!(with(|queue| queue.max_memory = Some(Memory::PerMachine(500)), "--mem=501"), 0);
    assert_eq!(with(|queue| queue.state = QueueState::Down, ""), 0);
}

#[test]
fn jobs_that_wait_for_room_come_first() {
    let mut cluster = cluster();
    let jobs = |phase, options| Jobs { count: 3, phase, group: None, request: request(options) };
    cluster.jobs = vec![jobs(Phase::Queued, "-C old -c2"), jobs(Phase::Blocked, "-C new")];
    assert_eq!((room(&cluster, "-C old"), room(&cluster, "-C new")), ([2, 8], [8, 8]));
}

#[test]
fn a_misfit_is_explained() {
    let mut cluster = cluster();
    cluster.machines[2].condition = Condition::Down;
    assert_eq!(cluster.fits(&request("-c8")), Ok(()));
    assert!(Capacity::live(&cluster).explain(&request("-c8")).unwrap().contains("down, drained"));
    for (options, cause) in
        [("-p x", "no partition x"), ("-t 2:00", "limit"), ("-C newer", "features"), ("-c9", "more CPUs")]
    {
        assert!(cluster.fits(&request(options)).unwrap_err().contains(cause), "{options}");
    }
}
