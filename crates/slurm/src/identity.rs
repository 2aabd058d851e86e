//! Whether a record is of the job that we mean. Slurm gives a number again when it reaches `MaxJobId`, and
//! after it has lost its state.

use drmaa_core::job::{Identity, Status};

const TAG_PREFIX: &str = "libdrmaa-";
/// How far apart two hosts' clocks can be, in seconds. MUNGE allows 300.
const CLOCK_SKEW: u64 = 600;

/// The tag as it stands in the job's script and command line.
pub fn tag_text(tag: u64) -> String {
    format!("{TAG_PREFIX}{tag:016x}")
}

/// The tag in `sbatch`'s command line, which accounting keeps.
pub fn tag_in(submit_line: &str) -> Option<u64> {
    let (_, rest) = submit_line.split_once(&format!("--job-name={TAG_PREFIX}"))?;
    u64::from_str_radix(rest.get(..16)?, 16).ok()
}

/// The session id that a native submission gives. Slurm only stores and shows it, and no real one is so large.
pub fn session_of(tag: u64) -> u32 {
    tag as u32 & 0x3fff_ffff | 0x4000_0000
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Match {
    Same,
    Other,
    /// It is the same job if its script has this tag.
    AskScript(u64),
    /// Ours has no tag, and this one has been requeued. It is from the same user and login session, so only
    /// accounting can tell whether it is the same job.
    AskAccounting,
}

fn differ<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> bool {
    a.is_some() && b.is_some() && a != b
}

/// Where a record was seen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Location {
    /// On a cluster that is in no federation.
    Standalone,
    /// On the cluster of a federation that the job is followed from.
    Home,
    Sibling,
}

impl Location {
    /// Each cluster of a federation stamps its copy of a job with a time of its own. A copy that was sent after a
    /// hold or a requeue has no session id either.
    fn is_federation_copy(self, seen: &Identity) -> bool {
        self == Self::Sibling || self == Self::Home && seen.session == Some(0)
    }
}

/// What to look for on the siblings, once the job's first cluster has shown that one of them has it.
pub fn on_a_sibling(revoked: &Status) -> Status {
    Status { submitted: None, ..revoked.clone() }
}

/// Compares a record on a controller with the last status of our job. The time of submission alone won't do:
/// requeueing resets it.
pub fn match_record(last: &Status, seen: &Status, place: Location) -> Match {
    let verdict = |is_same| if is_same { Match::Same } else { Match::Other };
    let (Some(ours), Some(theirs)) = (&last.identity, &seen.identity) else {
        return verdict(resembles(last, seen, place != Location::Standalone));
    };
    let was_seen = ours.submitted.is_some();
    let is_same_session = ours.session.is_some() && ours.session == theirs.session;
    if differ(&ours.uid, &theirs.uid) {
        return Match::Other;
    } else if place.is_federation_copy(theirs) {
        return match ours.tag {
            _ if last.submitted.is_none_or(|time| seen.submitted == Some(time)) => Match::Same,
            Some(tag) if theirs.session == Some(session_of(tag)) => Match::Same,
            Some(tag) => Match::AskScript(tag),
            None if seen.restarts > 0 => Match::AskAccounting,
            None => Match::Other,
        };
    } else if was_seen && differ(&ours.session, &theirs.session) {
        return Match::Other;
    } else if was_seen && ours.submitted == theirs.submitted {
        return Match::Same;
    }
    match ours.tag {
        None if is_same_session && seen.restarts > 0 => Match::AskAccounting,
        None => verdict(is_same_session && ours.submitted == theirs.submitted),
        Some(tag) if ours.session == Some(session_of(tag)) => verdict(is_same_session),
        // Each sbatch runs in a session of its own, but in a container the process ids repeat from run to run.
        Some(_) if is_same_session && !was_seen && seconds_apart(last, seen) <= 60 => Match::Same,
        Some(tag) => Match::AskScript(tag),
    }
}

/// Whether two records are from one user's one session, as the tasks of an array are.
pub fn have_same_origin(a: &Status, b: &Status) -> bool {
    let origin = |status: &Status| status.identity.as_ref().map(|known| (known.uid, known.session));
    origin(a) == origin(b) && (a.submitted == b.submitted || a.restarts > 0 || b.restarts > 0)
}

pub fn seconds_apart(a: &Status, b: &Status) -> u64 {
    a.submitted.zip(b.submitted).map_or(u64::MAX, |(a, b)| a.abs_diff(b))
}

/// For a status that was stored without an identity. Its time of submission is
/// Slurm's if it names the submitting host, and otherwise the client's.
pub fn resembles(last: &Status, seen: &Status, is_federated: bool) -> bool {
    let (has_same_name, apart) = (!differ(&last.name, &seen.name), seconds_apart(last, seen));
    let is_as_old = match (last.submitted, &last.submit_host) {
        (None, _) => has_same_name,
        (Some(_), Some(_)) => apart == 0,
        (Some(_), None) => apart <= 2 || has_same_name && apart <= CLOCK_SKEW,
    };
    !differ(&last.owner, &seen.owner) && (is_as_old || has_same_name && (seen.restarts > 0 || is_federated))
}

/// What to remember of a job that has been recognised in `seen`.
pub fn merged(last: Option<&Identity>, seen: &Identity, place: Location) -> Identity {
    match last {
        Some(last) if place.is_federation_copy(seen) => last.clone(),
        _ => seen.clone().with_tag(last.and_then(|last| last.tag)),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::identity::Match::*;

    fn status(tag: Option<u64>, uid: u32, session: u32, submitted: Option<i64>, restarts: u32) -> Status {
        let identity = Some(Arc::new(Identity::new(Some(uid), Some(session), submitted).with_tag(tag)));
        Status { identity, submitted: submitted.or(Some(1000)), restarts, ..Status::default() }
    }

    #[test]
    fn verdicts() {
        let (native, tag) = (session_of(7), Some(7));
        for (last, (uid, session, submitted, restarts), verdict) in [
            (status(tag, 1, native, None, 0), (1, native, 99_000, 0), Same),
            (status(tag, 1, native, None, 0), (1, 50, 1000, 0), Other),
            (status(tag, 1, 50, None, 0), (1, 50, 1001, 0), Same),
            (status(tag, 1, 50, None, 0), (2, 50, 1000, 0), Other),
            (status(tag, 1, 50, None, 0), (1, 50, 1100, 0), AskScript(7)),
            (status(tag, 1, 50, None, 0), (1, 51, 1000, 0), AskScript(7)),
            (status(tag, 1, 50, Some(1000), 0), (1, 51, 1000, 0), Other),
            (status(tag, 1, 50, Some(1000), 0), (1, 50, 2000, 1), AskScript(7)),
            (status(None, 1, 50, Some(1000), 0), (1, 50, 1001, 0), Other),
            (status(None, 1, 50, Some(1000), 0), (1, 50, 2000, 1), AskAccounting),
        ] {
            let seen = status(None, uid, session, Some(submitted), restarts);
            assert_eq!(match_record(&last, &seen, Location::Standalone), verdict, "{last:?} {seen:?}");
        }
    }

    #[test]
    fn a_status_without_an_identity_goes_by_owner_time_and_name() {
        let job = |owner: &str, name: &str, time| Status {
            owner: Some(owner.into()),
            name: Some(name.into()),
            submitted: Some(time),
            ..Status::default()
        };
        let (unseen, seen) =
            (job("ann", "fit", 1000), Status { submit_host: Some("h".into()), ..job("ann", "fit", 1000) });
        assert!(resembles(&unseen, &job("ann", "fit", 1200), false));
        assert!(resembles(&seen, &Status { restarts: 1, ..job("ann", "fit", 90_000) }, false));
        assert!(!resembles(&seen, &job("ann", "fit", 1001), false));
        for other in [job("bob", "fit", 1000), job("ann", "plot", 1200), job("ann", "fit", 90_000)] {
            assert!(!resembles(&unseen, &other, false), "{other:?}");
        }
    }

    #[test]
    fn the_tag_is_found_in_a_command_line() {
        assert_eq!(
            tag_in(&format!("sbatch --parsable --job-name={} --job-name=x", tag_text(0xab))),
            Some(0xab)
        );
        assert_eq!(tag_in("sbatch --job-name=libdrmaa-é"), None);
    }
}
