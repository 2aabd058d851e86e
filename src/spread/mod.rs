//! One job or array over several placements.

use crate::backend::{Backend, Submitted};
use crate::error::{ErrorKind, Result};
use crate::job::JobSpec;

pub fn submit(_backend: &dyn Backend, _spec: &JobSpec) -> Result<Submitted> {
    Err(ErrorKind::Unsupported.because("jobs can't be spread over placements"))
}
