//! Which tasks go to which placement.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::fmt;

use super::choose::{self, Room};
use crate::cluster::{Capacity, Cluster, JobShape};
use crate::error::{ErrorKind, Result, quoted};
use crate::job::options::Options;
use crate::job::{Array, JobSpec};
use crate::sys::host;

pub const MAX_PLACEMENTS: usize = 64;
/// A larger array is divided into blocks of consecutive indices, as Slurm takes a list of only 4096 bytes.
const MAX_SCATTERED: usize = 256;
/// The options that say where a job runs. One that any placement sets is dropped from the job's own.
const DIMENSIONS: [&str; 3] = ["partition", "constraint", "gres"];

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// In the order of [`JobSpec::placements`].
    pub parts: Vec<Part>,
    /// Gives the same plan again for a cluster in the same state.
    pub seed: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    /// As the user wrote it.
    pub placement: String,
    pub room: Room,
    /// Why it has no live room.
    pub obstacle: Option<String>,
    /// Its tasks, in rising order, as in [`JobSpec::tasks`].
    pub tasks: Vec<Option<u32>>,
    /// Its share of the array's limit on running tasks.
    pub max_parallel: Option<u32>,
    pub request: JobShape,
    /// Whether the user asks for a hold.
    pub is_held: bool,
    /// The job as it is submitted there, but for its array.
    job: JobSpec,
}

impl Plan {
    pub fn new(cluster: &Cluster, spec: &JobSpec) -> Result<Self> {
        let mut parts = parts(spec)?;
        measure(cluster, &mut parts);
        if parts.iter().all(|part| part.room.live == 0) {
            let why = |part: &Part| {
                format!("{}: {}", quoted(&part.placement), part.obstacle.as_deref().unwrap_or_default())
            };
            let reasons = parts.iter().map(why).collect::<Vec<_>>().join("; ");
            // Nodes that are out of service may come back.
            let may_change = parts.iter().any(|part| cluster.fits(&part.request).is_ok());
            let kind = if may_change { ErrorKind::TryLater } else { ErrorKind::Denied };
            return Err(kind.because(format!("no placement has live capacity: {reasons}")));
        }
        let seed = spec.placement_seed.unwrap_or_else(|| host::random() >> 32);
        assign_tasks(spec, &mut parts, seed);
        Ok(Self { parts, seed })
    }
}

impl Part {
    /// What to submit. `None` if it got no task.
    pub fn spec(&self) -> Option<JobSpec> {
        let indices: Option<_> = self.tasks.iter().copied().collect();
        let array = indices.map(|indices| Array { indices, max_parallel: self.max_parallel });
        (!self.tasks.is_empty()).then(|| JobSpec { array, ..self.job.clone() })
    }
}

fn parts(spec: &JobSpec) -> Result<Vec<Part>> {
    if !(1..=MAX_PLACEMENTS).contains(&spec.placements.len()) {
        let count = spec.placements.len();
        return Err(ErrorKind::InvalidValue
            .because(format!("{count} placements; there must be 1 to {MAX_PLACEMENTS}")));
    }
    let within = |placement: &str| format!("placement {}", quoted(placement));
    let options = spec.native_options()?.into_owned();
    let mut base =
        JobSpec { native: Vec::new(), options, placements: Vec::new(), array: None, ..spec.clone() };
    base.env.splice(..0, spec.array.iter().flat_map(whole_array_variables));
    let mut parsed = Vec::new();
    for placement in &spec.placements {
        let options = Options::parse(placement).map_err(|error| error.within(within(placement)))?;
        DIMENSIONS.into_iter().filter(|name| options.has(name)).for_each(|name| base.options.remove(name));
        base.queue.take_if(|_| options.has("partition"));
        parsed.push((placement, options));
    }
    let part = |placement: &String, options| {
        let mut job = base.clone();
        job.options.overlay(options);
        let options = Options::of(&job)?;
        if options.has("clusters") {
            return Err(ErrorKind::Unsupported.because("a job with --clusters can't be spread"));
        }
        Ok(Part {
            placement: placement.clone(),
            room: Room::default(),
            obstacle: None,
            tasks: Vec::new(),
            max_parallel: None,
            request: JobShape::of(&options)?,
            is_held: options.has("hold"),
            job,
        })
    };
    parsed
        .into_iter()
        .map(|(placement, options)| part(placement, options).map_err(|error| error.within(within(placement))))
        .collect()
}

/// Slurm would give each task those of its placement's array alone, and tasks divide their work by them.
fn whole_array_variables(Array { indices, .. }: &Array) -> Vec<(OsString, OsString)> {
    let (Some(first), Some(last)) = (indices.first(), indices.last()) else { return Vec::new() };
    let step = indices.get(1).map_or(1, |second| second - first);
    let is_even = indices.windows(2).all(|pair| pair[1] - pair[0] == step);
    [
        ("COUNT", indices.len() as u32),
        ("MIN", *first),
        ("MAX", *last),
        ("STEP", if is_even { step } else { 1 }),
    ]
    .map(|(name, value)| (format!("SLURM_ARRAY_TASK_{name}").into(), value.to_string().into()))
    .into()
}

/// Counts each machine once. Where placements overlap, the one with the fewest machines counts it first.
fn measure(cluster: &Cluster, parts: &mut [Part]) {
    let (mut free, mut live) = (Capacity::free(cluster), Capacity::live(cluster));
    let mut narrowest_first: Vec<_> = parts.iter_mut().collect();
    narrowest_first.sort_by_cached_key(|part| live.reach(&part.request));
    for part in narrowest_first {
        part.room.live = live.claim(&part.request, u64::MAX);
        part.room.free = free.claim(&part.request, part.room.live);
        part.obstacle = (part.room.live == 0).then(|| {
            Capacity::live(cluster)
                .explain(&part.request)
                .unwrap_or("its nodes count for another placement".into())
        });
    }
}

fn assign_tasks(spec: &JobSpec, parts: &mut [Part], seed: u64) {
    let limit = spec.array.as_ref().and_then(|array| array.max_parallel).filter(|limit| *limit > 0);
    let mut rooms: Vec<_> = parts.iter().map(|part| part.room).collect();
    // Each array may run at least one task, so a limit on running tasks is one on arrays too.
    let mut best_first: Vec<_> = rooms.iter_mut().collect();
    best_first.sort_by_key(|room| Reverse((room.free, room.live)));
    for room in best_first.into_iter().skip(limit.unwrap_or(u32::MAX) as usize) {
        *room = Room::default();
    }

    let (tasks, mut random) = (spec.tasks(), fastrand::Rng::with_seed(seed));
    let mut chosen: Vec<_> = choose::choices(&rooms, |most| random.u64(1..=most)).take(tasks.len()).collect();
    if tasks.len() > MAX_SCATTERED {
        chosen.sort_unstable();
    }
    for (task, index) in tasks.into_iter().zip(chosen) {
        parts[index].tasks.push(task);
    }

    if let Some(limit) = limit {
        let used: Vec<_> = parts.iter_mut().filter(|part| !part.tasks.is_empty()).collect();
        let sizes: Vec<_> = used.iter().map(|part| part.tasks.len()).collect();
        for (part, share) in used.into_iter().zip(choose::share_limit(limit, &sizes)) {
            part.max_parallel = Some(share);
        }
    }
}

/// A table of each placement's room and tasks, then the seed. The last line has no newline.
impl fmt::Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let widths = self.parts.iter().map(|part| part.placement.chars().count());
        let width = widths.fold("PLACEMENT".len(), usize::max);
        writeln!(out, "{:width$}  {:>7}  {:>7}  {:>7}  INDICES", "PLACEMENT", "FREE", "LIVE", "TASKS")?;
        for Part { placement, room: Room { free, live }, obstacle, tasks, .. } in &self.parts {
            let note = obstacle.as_ref().map_or_else(|| ranges(tasks), |why| format!("({why})"));
            let row = format!("{placement:width$}  {free:7}  {live:7}  {:7}  {note}", tasks.len());
            writeln!(out, "{}", row.trim_end())?;
        }
        write!(out, "seed {}", self.seed)
    }
}

/// Such as `1-3,7`.
fn ranges(tasks: &[Option<u32>]) -> String {
    let indices: Vec<_> = tasks.iter().flatten().copied().collect();
    crate::job::tasks::runs(&indices, false).join(",")
}
