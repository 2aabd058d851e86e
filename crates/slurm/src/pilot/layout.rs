//! The pools as they apply to the cluster, and where each kind of job goes.

use std::sync::Arc;

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::options::Options;
use drmaa_core::sys::sync::Mutex;
use drmaa_pool::work::Route;

use super::here::{self, Here, OwnAllocation};
use super::placement::{Placement, PlacementRequest, Rejection};
use super::plan::PoolPlan;
use super::pools::Pool;
use super::site::Site;

/// Placements are remembered for this many kinds of job.
const MAX_REMEMBERED: usize = 64;

pub type Placed = Result<Arc<Placement>, Rejection>;

pub struct Layout {
    pub site: Site,
    /// Without these, each job gets a default pool.
    configured: Vec<PoolPlan>,
    here: Option<Here>,
    /// The configured options of the dispatcher's job, if it runs in one.
    dispatcher_job: Option<Options>,
    placed: Mutex<Vec<(PlacementRequest, Placed)>>,
}

/// Tells what Slurm won't allow from a failure to ask it.
fn or_rejection<T>(result: Result<T>) -> Result<Result<T, Rejection>> {
    match result {
        Err(error) if error.kind == ErrorKind::Denied => Ok(Err(error.message)),
        other => other.map(Ok),
    }
}

impl Layout {
    pub fn new(
        site: Site,
        pools: &[Pool],
        allocation: Option<&OwnAllocation>,
        dispatcher_job: Option<Options>,
    ) -> Result<Self> {
        let (for_here, others): (Vec<_>, Vec<_>) =
            pools.iter().partition(|pool| pool.name == here::POOL_NAME);
        let plan = |pool: &Pool| {
            or_rejection(PoolPlan::new(pool, &site, None, dispatcher_job.as_ref()))?
                .map_err(|why| ErrorKind::Configuration.because(format!("pilot pool {}: {why}", pool.name)))
        };
        let (configured, here) = match allocation {
            Some(allocation) => {
                let pool = for_here.first().copied().cloned().unwrap_or(Pool::with_defaults(here::POOL_NAME));
                (Vec::new(), Some(Here::new(allocation, &pool, &site.cluster, &site.commands)?))
            }
            None => (others.into_iter().map(plan).collect::<Result<_>>()?, None),
        };
        Ok(Self { site, configured, here, dispatcher_job, placed: Mutex::default() })
    }

    pub fn place(&self, job: PlacementRequest) -> Result<Placed> {
        if let Some(here) = &self.here {
            return Ok(here.place(&job).map(Arc::new));
        }
        if let Some((_, placed)) = self.placed.lock().iter().rfind(|(other, _)| *other == job) {
            return Ok(placed.clone());
        }
        let placed = if self.configured.is_empty() {
            let pool = Pool::default_for(job.scope());
            match or_rejection(PoolPlan::new(
                &pool,
                &self.site,
                job.time_limit,
                self.dispatcher_job.as_ref(),
            ))? {
                Ok(plan) => self.place_among(&job, &[plan])?,
                Err(why) => Err(why),
            }
        } else {
            self.place_among(&job, &self.configured)?
        };
        let mut remembered = self.placed.lock();
        if remembered.len() == MAX_REMEMBERED {
            remembered.drain(..MAX_REMEMBERED / 2);
        }
        remembered.push((job, placed.clone()));
        Ok(placed)
    }

    fn place_among(&self, job: &PlacementRequest, plans: &[PoolPlan]) -> Result<Placed> {
        let (mut routes, mut rejections, mut first) = (Vec::new(), Vec::new(), None);
        for plan in plans {
            match or_rejection(plan.order(job, &self.site))? {
                Ok(order) => {
                    let first: &PoolPlan = first.get_or_insert(plan);
                    // A job may use a GPU pilot's spare CPUs, but no GPU is allocated for it where another pool would do.
                    let is_wasteful = job.amounts.gpus == 0 && plan.room.gpus > 0 && first.room.gpus == 0;
                    routes.push(Route { source: plan.source.0, order: (!is_wasteful).then_some(order) });
                }
                Err(why) => rejections.push(format!("pool {}: {why}", plan.pool.name)),
            }
        }
        let Some(first) = first else { return Ok(Err(rejections.join("; "))) };
        let queue = self.site.queues(&first.pool.options).first().map(|queue| queue.name.as_str());
        Ok(Ok(Arc::new(Placement {
            needs: job.needs(routes),
            partition: first.pool.options.text("partition").or(queue).unwrap_or_default().into(),
            sources: plans.iter().map(|plan| plan.source.clone()).collect(),
            pool: first.pool.clone(),
            has_dispatcher_job: false.into(),
        })))
    }
}
