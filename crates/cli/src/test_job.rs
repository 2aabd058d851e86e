//! `drmaa doctor --test-job`: runs one small job, and names the step at which it went wrong.

use std::fmt::Display;
use std::slice;
use std::time::{Duration, Instant};

use drmaa_core::backend::Warning;
use drmaa_core::error::{Error, ErrorKind};
use drmaa_core::job::{Action, Cause, JobId, JobSpec, Status};
use drmaa_core::session::Stage;
use drmaa_core::sys::host;
use drmaa_registry::Session;

use crate::signals::{Interrupt, SIGNAL_CHECK_INTERVAL, die_of};
use crate::spool::Spool;
use crate::{doctor, report};

/// How long a shared file system may take to show what the job wrote. NFS caches attributes for up to a minute.
const OUTPUT_DELAY: Duration = Duration::from_secs(60);

const SHARE_THE_FOLDER: &str =
    "Run this from a folder that the compute nodes share with this machine, or set DRMAA_SPOOL_DIR to one.";

pub struct TestJob<'a> {
    pub native: &'a [String],
    pub timeout: Duration,
}

fn failed(step: &str, why: impl Display, advice: &str) -> Warning {
    Warning::new(format!("the test job failed at the step {step}: {why}"), advice)
}

impl TestJob<'_> {
    /// `passed` is told of each step that works, with what it found.
    pub fn run(&self, session: &Session, mut passed: impl FnMut(&str, String)) -> Result<(), Warning> {
        let interrupt = Interrupt::catch().map_err(|error| failed("submit", error, "Try again."))?;
        let spool =
            Spool::create(session, None).map_err(|error| failed("folder", error, SHARE_THE_FOLDER))?;
        let result = self.run_in(session, &spool, &interrupt, &mut passed);
        spool.discard();
        interrupt.signal().map_or(result, |signal| die_of(signal))
    }

    fn run_in(
        &self,
        session: &Session,
        spool: &Spool,
        interrupt: &Interrupt,
        passed: &mut dyn FnMut(&str, String),
    ) -> Result<(), Warning> {
        let (output, token) = (spool.folder().join("output"), format!("{:016x}", host::random()));
        let spec = JobSpec {
            name: Some("drmaa-doctor".into()),
            env: vec![("DRMAA_TEST_TOKEN".into(), token.clone().into())],
            working_dir: Some(spool.folder().into()),
            stdout: Some((&output).into()),
            join_streams: true,
            time_limit: Some(120),
            native: self.native.into(),
            ..JobSpec::new("/bin/sh", ["-c", "echo \"$DRMAA_TEST_TOKEN\""])
        };
        session.expect_waits();
        let began = Instant::now();
        let refused = |error: Error| match error.kind {
            ErrorKind::Communication => failed("submit", &error, doctor::advice(&error)),
            _ => failed(
                "submit",
                error,
                "Give the account, partition or other options that the site asks for with --native.",
            ),
        };
        let job = session.submit(&spec).map_err(refused)?.remove(0);
        passed("submit", format!("job {job}, in {} ms", began.elapsed().as_millis()));

        let is_over = || interrupt.signal().is_some() || began.elapsed() > self.timeout;
        let advice =
            "The cluster may only be busy. Try a longer --timeout, or another partition with --native.";
        let started =
            reach(session, &job, Stage::Started, &is_over).map_err(|why| failed("start", why, advice))?;
        let started_after = began.elapsed().as_secs_f64();
        let ended = reach(session, &job, Stage::Ended, &is_over);
        // A job that can't be launched may count as running for a moment.
        if ended
            .as_ref()
            .is_ok_and(|status| status.outcome().is_some_and(|end| end.cause == Cause::LaunchFailure))
        {
            let why = format!(
                "job {job} could not enter its folder, or open its output in {}",
                spool.folder().display()
            );
            return Err(failed("start", why, SHARE_THE_FOLDER));
        } else if started.has_ended() && !started.has_left_queue() {
            return Err(failed("start", format!("job {job}: {}", report::why(&started)), "Try again."));
        }
        passed("start", format!("after {started_after:.1} s"));

        let advice = "Look for the job in the scheduler's log on its node.";
        let ended = ended.map_err(|why| failed("end", why, advice))?;
        if !ended.is_success() {
            return Err(failed("end", format!("job {job}: {}", report::why(&ended)), advice));
        }
        passed("end", format!("exit status 0, after {:.1} s", began.elapsed().as_secs_f64()));

        let ended_at = Instant::now();
        while !std::fs::read_to_string(&output).is_ok_and(|text| text.contains(&token)) {
            if interrupt.signal().is_some() || ended_at.elapsed() > OUTPUT_DELAY.min(self.timeout) {
                let why = format!("what job {job} wrote is not in {} on this machine", output.display());
                return Err(failed("output", why, SHARE_THE_FOLDER));
            }
            std::thread::sleep(SIGNAL_CHECK_INTERVAL);
        }
        passed("output", format!("read from {}", spool.folder().parent().unwrap_or(&output).display()));
        Ok(())
    }
}

/// The job's status once it has reached the stage. If it doesn't, it is cancelled, and the error says how it stood.
fn reach(session: &Session, job: &JobId, stage: Stage, is_over: &dyn Fn() -> bool) -> Result<Status, String> {
    let last = || {
        session.last_known(slice::from_ref(job)).ok().and_then(|mut known| known.pop()?).unwrap_or_default()
    };
    let why = loop {
        match session.wait_all(slice::from_ref(job), stage, Some(SIGNAL_CHECK_INTERVAL)) {
            Ok(()) => return Ok(Status::clone(&last())),
            Err(error) if error.kind != ErrorKind::Timeout => break error.message,
            Err(_) if is_over() => {
                let status = last();
                let reason =
                    Some(report::why(&status)).filter(|why| !why.is_empty()).map(|why| format!(" ({why})"));
                break format!("job {job} is still {}{}", status.state, reason.unwrap_or_default());
            }
            Err(_) => {}
        }
    };
    Err(match session.control(job, Action::Terminate) {
        Ok(()) => format!("{why}; it has been cancelled"),
        Err(error) => format!("{why}; it could not be cancelled: {error}"),
    })
}
