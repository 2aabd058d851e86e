//! The parsers, on what three releases of Slurm printed about the same jobs. tests/harness/record_jobs.py made the files.

use drmaa::job::{Actor, State};
use drmaa_slurm::listing::Listing;
use drmaa_slurm::transport::{sacct, squeue};

const RELEASES: [&str; 3] = ["22.05", "24.11", "26.05"];

fn recording(program: &str, release: &str) -> String {
    std::fs::read_to_string(format!(
        "{}/tests/data/recordings/{program}-{release}.txt",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

fn check(listing: &Listing, exit_139: &str, what: &str) {
    let job = |id: &str| listing.get(&id.parse().unwrap()).unwrap_or_else(|| panic!("{what} lacks {id}"));
    for (id, name, outcome) in [
        ("1", "success", "exit status 0"),
        ("2", "exit 3", "exit status 3"),
        ("3", "exit 139", exit_139),
        ("4", "segv", "killed by SIGSEGV"),
        ("5", "odd|name\n~, with: everything", "exit status 1"),
        ("6", "no input", "could not start"),
        ("7", "no directory", "could not start"),
        ("8", "cancelled early", "cancelled"),
        ("9", "cancelled late", "cancelled (SIGTERM)"),
        ("11_3", "array", "exit status 0"),
    ] {
        let status = job(id);
        assert_eq!(
            (status.name.as_deref(), status.outcome().unwrap().to_string()),
            (Some(name), outcome.into()),
            "{what}"
        );
        assert_eq!(status.started.is_some(), id != "8", "{what} {id}");
        assert!(status.submitted.is_some() && status.submitted <= status.ended, "{what} {id}");
    }
    assert_eq!(
        (job("10").state, job("10").hosts.join(" "), job("10").ended),
        (State::Running, "n1 n2".into(), None)
    );
}

#[test]
fn squeue() {
    for release in RELEASES {
        let listing = Listing::new(squeue::parse(&recording("squeue", release), "~|~").unwrap(), false);
        check(&listing, "exit status 139", release);
        let state = |id: &str| listing.get(&id.parse().unwrap()).map(|status| status.state);
        let held = Some(State::Held(Actor::User));
        assert_eq!(["11_1", "11_199", "11_2", "11_201"].map(state), [held, held, None, None]);
        assert_eq!(listing.jobs().len(), 110);
    }
}

#[test]
fn sacct() {
    for release in RELEASES {
        let accounts = sacct::parse(&recording("sacct", release), "~|~").unwrap();
        let is_measured = |number| {
            accounts.iter().any(|account| account.record.number == number && account.usage.is_some())
        };
        assert_eq!([1, 9, 10].map(is_measured), [true, true, false]);
        // Until 25.11, sacct takes 128 off a high exit status.
        let exit_139 = if release < "25.11" { "exit status 11" } else { "exit status 139" };
        check(&Listing::new(accounts.into_iter().map(|account| account.record), false), exit_139, release);
    }
}

#[test]
fn output_that_is_cut_within_a_row_is_refused() {
    let text = recording("squeue", "22.05");
    for cut in 1..text.find('\n').unwrap() {
        assert!(squeue::parse(&text[..cut], "~|~").is_err(), "{cut}");
    }
}
