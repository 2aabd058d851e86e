//! What Slurm's commands print.
#![no_main]

use drmaa_core::hostlist;
use drmaa_core::job::JobId;
use drmaa_slurm::listing::Listing;
use drmaa_slurm::transport::{sacct, squeue};
use drmaa_slurm::{errors, reservation, snapshot};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let accounts = sacct::parse(text, "~|~").unwrap_or_default().into_iter().map(|account| account.record);
    for record in squeue::parse(text, "~|~").unwrap_or_default().into_iter().chain(accounts) {
        let is_completed = record.state == "COMPLETED";
        let id = JobId::new(record.number);
        let listing = Listing::new([record], false);
        let outcome =
            listing.get(&id).or(listing.get(&id.with_task(Some(3)))).and_then(|status| status.outcome());
        assert!(is_completed || !outcome.is_some_and(|outcome| outcome.is_success()));
    }
    let _ = (errors::complaints(text), hostlist::expand(text), reservation::parse(text));
    let _ = snapshot::parse(&Default::default(), text, text, text);
    let _ = snapshot::accounting::parse(text, text, "22.05");
});
