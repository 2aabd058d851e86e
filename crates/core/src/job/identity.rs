use serde::{Deserialize, Serialize};

/// What tells a job from the others that had its number before it or get it later. A part that isn't known
/// yet is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Identity {
    /// The random number that libdrmaa put into the submission.
    pub tag: Option<u64>,
    pub uid: Option<u32>,
    /// The session id that the scheduler recorded with the submission. A requeued job keeps it.
    pub session: Option<u32>,
    /// The time of submission by the scheduler's clock. It is `None` until the job has been seen there.
    pub submitted: Option<i64>,
}

impl Identity {
    pub fn new(uid: Option<u32>, session: Option<u32>, submitted: Option<i64>) -> Self {
        Self { tag: None, uid, session, submitted }
    }

    pub fn with_tag(self, tag: Option<u64>) -> Self {
        Self { tag, ..self }
    }

    /// Whether both were taken from one job, though perhaps at different times.
    pub fn is_same(&self, other: &Self) -> bool {
        if self.tag.is_some() && other.tag.is_some() { self.tag == other.tag } else { self == other }
    }
}
