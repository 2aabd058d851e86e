//! The cheaper way to ask about some of one owner's jobs: a look-up for each, or a listing of all that they own.
//!
//! Costs are the controller's time, in look-ups. For a listing it scans its whole table and packs the owner's records.

use std::time::Duration;

use drmaa_core::backend::RateLimit;

const RECORDS_SCANNED_PER_LOOKUP: f64 = 1300.0;
const RECORDS_PACKED_PER_LOOKUP: f64 = 20.0;
const LOOKUP_TIME: Duration = Duration::from_micros(200);
/// Polls leave the controller alone for this many times as long as they keep it busy.
const REST: f64 = 20.0;
/// Slurm's default rate limit is a burst of 30 requests, then 2 a second. Some of the burst is left for the
/// caller's own submissions.
pub const RATE_LIMIT: RateLimit = RateLimit::new(20, 2);
/// With more jobs than this a listing is worth it in a table of any likely size, so the size isn't asked for.
const MANY: u64 = 200;
/// For fewer jobs than this, no listing of unknown size is risked.
const FEW: u64 = 3;
/// The size that is assumed for a table that the controller won't tell.
pub const LARGE_TABLE: u64 = 20_000;

pub fn of_listing(table: u64, records: u64) -> f64 {
    1.0 + table as f64 / RECORDS_SCANNED_PER_LOOKUP + records as f64 / RECORDS_PACKED_PER_LOOKUP
}

/// The pause that is due after a poll of that cost.
pub fn rest_after(cost: f64) -> Duration {
    LOOKUP_TIME.mul_f64(cost * REST)
}

/// What is known of one owner's jobs.
#[derive(Clone, Copy, Debug, Default)]
pub struct OwnerStats {
    /// How many records their last listing had.
    pub records: Option<u64>,
    /// The look-ups since then.
    pub lookups: u64,
}

pub struct ListingChoice {
    /// How many job numbers it is about.
    pub jobs: u64,
    pub owner: OwnerStats,
    pub requests_each: u64,
    /// A listing would be of everybody's jobs.
    pub lists_everybody: bool,
    /// Each job must be asked about this often, or its end could be missed.
    pub longest_gap: Option<Duration>,
}

impl ListingChoice {
    /// `table` gives the number of jobs on the controller, which takes a request.
    pub fn prefers_listing(&self, table: impl FnOnce() -> u64) -> bool {
        let (jobs, requests) = (self.jobs, self.jobs * self.requests_each);
        let is_affordable = |table, records| of_listing(table, records) <= 2.0 * jobs as f64;
        if jobs < 2 {
            return false;
        } else if self.lists_everybody {
            return jobs > RATE_LIMIT.burst.into()
                && (self.is_too_slow(requests) || is_affordable(0, table()));
        } else if self.is_too_slow(requests)
            || jobs > MANY && is_affordable(0, self.owner.records.unwrap_or(0))
        {
            return true;
        }
        let table = table().max(self.owner.records.unwrap_or(0)).max(jobs);
        let records = self.owner.records.unwrap_or(table);
        // Whether the look-ups could cost over twice as much as a listing, had the owner no other jobs.
        let may_be_wasteful = jobs as f64 > 2.0 * of_listing(table, jobs);
        // Only a listing tells how many jobs the owner has by now.
        let is_worth_learning = match self.owner.records {
            None => jobs >= FEW && is_affordable(table, jobs),
            _ => may_be_wasteful && self.owner.lookups as f64 > 10.0 * of_listing(table, records),
        };
        is_affordable(table, records) || is_worth_learning
    }

    fn is_too_slow(&self, requests: u64) -> bool {
        is_too_slow(requests, self.longest_gap)
    }
}

/// Whether the rate limit keeps that many requests from being made within the gap.
pub fn is_too_slow(requests: u64, longest_gap: Option<Duration>) -> bool {
    requests > RATE_LIMIT.burst.into()
        && longest_gap.is_some_and(|gap| requests / u64::from(RATE_LIMIT.per_second) > gap.as_secs())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn question(jobs: u64, records: Option<u64>) -> ListingChoice {
        let (owner, longest_gap) = (OwnerStats { records, lookups: 0 }, Some(Duration::from_secs(100)));
        ListingChoice { jobs, owner, requests_each: 1, lists_everybody: false, longest_gap }
    }

    #[test]
    fn a_few_jobs_in_a_large_table_are_looked_up() {
        assert!(!question(1, None).prefers_listing(|| unreachable!()));
        assert!(!question(6, None).prefers_listing(|| 20_000));
        assert!(question(6, None).prefers_listing(|| 50));
        assert!(question(6, None).prefers_listing(|| 5000), "to learn how many the owner has");
        assert!(!question(6, Some(5000)).prefers_listing(|| 5000));
        assert!(question(1000, None).prefers_listing(|| unreachable!()));
    }

    #[test]
    fn everybodys_jobs_are_listed_only_in_place_of_many_lookups() {
        let as_root = |jobs| ListingChoice { lists_everybody: true, ..question(jobs, None) };
        assert!(!as_root(20).prefers_listing(|| 20));
        assert!(!as_root(50).prefers_listing(|| 20_000));
        assert!(as_root(50).prefers_listing(|| 60));
    }

    #[test]
    fn polls_settle_within_twice_the_cheaper_cost() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let jobs = random.u64(1..=200);
            let records = jobs + random.u64(..10u64.pow(random.clone().u32(1..6)));
            let table = records + random.u64(..100_000);
            let (mut question, mut spent, polls) = (question(jobs, None), 0.0, 20_000);
            for _ in 0..polls {
                if question.prefers_listing(|| table) {
                    (spent, question.owner) = (
                        spent + of_listing(table, records),
                        OwnerStats { records: Some(records), lookups: 0 },
                    );
                } else {
                    (spent, question.owner.lookups) = (spent + jobs as f64, question.owner.lookups + jobs);
                }
            }
            let cheaper = of_listing(table, records).min(jobs as f64);
            assert!(spent / f64::from(polls) <= 2.2 * cheaper, "{jobs} of {records} among {table}");
        }
    }
}
