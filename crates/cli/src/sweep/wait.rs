//! Waiting for a stored session's jobs.

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::Action;
use drmaa_core::session::Stage;
use drmaa2::JobSession;
use drmaa2::sweep::Task;
use indicatif::{ProgressBar, ProgressDrawTarget};

use super::{Stored, commands, shell_word, totals, unfinished_jobs, view};
use crate::exit_status::{FAILED, TIMED_OUT};
use crate::signals::{Interrupt, die_of};
use crate::table::{self, tell};
use crate::{arguments, progress, report};

/// The longest pause between two looks, unless a look itself is slow.
const PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

pub fn wait(name: &str, args: &arguments::Wait) -> Result<ExitCode> {
    let deadline = args.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let stored = Stored::open(name)?;
    until_ended(&stored, true, deadline, || Ok(()))?;
    let snapshot = stored.snapshot(true)?;
    if args.json {
        report::print_json(&view::json(&stored, &snapshot, false)?);
    } else {
        table::print(view::text(&stored, &snapshot));
    }
    commands::finish(&stored);
    if totals(&snapshot.tasks).unfinished() > 0 && deadline.is_some_and(|deadline| deadline <= Instant::now())
    {
        tell(format!("gave up waiting for {}", shell_word(name)));
        return Ok(TIMED_OUT.into());
    }
    Ok(exit_status(&stored, &snapshot.tasks).into())
}

/// Waits as `run` does: a signal cancels the tasks, and then ends this process.
pub fn in_foreground(stored: &Stored, interrupt: &Interrupt, is_quiet: bool) -> Result<ExitCode> {
    let mut is_cancelled = false;
    until_ended(stored, !is_quiet, None, || {
        if interrupt.signal().is_some() && !std::mem::replace(&mut is_cancelled, true) {
            tell(format!("cancelling {}", shell_word(stored.name())));
            commands::act(stored, Action::Terminate)?;
        }
        Ok(())
    })?;
    let snapshot = stored.snapshot(true)?;
    commands::finish(stored);
    if let Some(signal) = interrupt.signal() {
        die_of(signal);
    }
    let status = exit_status(stored, &snapshot.tasks);
    if !is_quiet || status != 0 {
        table::print(view::text(stored, &snapshot));
    }
    Ok(status.into())
}

fn exit_status(stored: &Stored, tasks: &[Task]) -> u8 {
    match tasks {
        _ if stored.reaped(tasks) > 0 => FAILED,
        [task] => report::own_status(&task.status),
        _ if tasks.iter().all(|task| task.status.is_success()) => 0,
        _ => FAILED,
    }
}

/// It runs `between` before each look.
fn until_ended(
    stored: &Stored,
    shows_progress: bool,
    deadline: Option<Instant>,
    mut between: impl FnMut() -> Result<()>,
) -> Result<()> {
    let is_shown = shows_progress && std::io::stderr().is_terminal();
    let target = if is_shown { ProgressDrawTarget::stderr() } else { ProgressDrawTarget::hidden() };
    let bar = ProgressBar::with_draw_target(None, target).with_style(progress::bar_style());
    let mut has_warned = false;
    loop {
        let began = Instant::now();
        bar.suspend(&mut between)?;
        let tasks = match stored.snapshot(false) {
            Ok(snapshot) => snapshot.tasks,
            // A stalled disk or a locked session passes.
            Err(error)
                if error.kind == ErrorKind::TryLater && deadline.is_none_or(|deadline| began < deadline) =>
            {
                std::thread::sleep(PAUSE);
                continue;
            }
            Err(error) => return Err(error),
        };
        let (totals, left) =
            (totals(&tasks), deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())));
        if totals.unfinished() == 0 || left == Some(Duration::ZERO) {
            bar.finish_and_clear();
            return Ok(());
        }
        if let Some(error) = stored.session().outage().filter(|_| !std::mem::replace(&mut has_warned, true)) {
            bar.suspend(|| tell(format!("{error}; still trying")));
        }
        bar.set_length(totals.tasks as u64);
        bar.set_position((totals.tasks - totals.unfinished()) as u64);
        bar.set_message(totals.to_string());
        let time = PAUSE.max(10 * began.elapsed()).min(5 * PAUSE);
        pause(stored.session(), &tasks, time.min(left.unwrap_or(time)))?;
    }
}

/// Sleeps as a wait for the last unfinished job, since the session follows its jobs closely only during a wait.
pub fn pause(session: &JobSession, tasks: &[Task], time: Duration) -> Result<()> {
    std::thread::sleep(time.min(SHORTEST_PAUSE));
    let time = time.saturating_sub(SHORTEST_PAUSE);
    let Some(job) = unfinished_jobs(tasks).next_back() else {
        std::thread::sleep(time.min(PAUSE));
        return Ok(());
    };
    match session.wait_any([Ok(job.clone())], Stage::Ended, Some(time)) {
        // The job may be lost or reaped, which the next look shows.
        Err(error)
            if !matches!(
                error.kind,
                ErrorKind::Timeout | ErrorKind::InvalidState | ErrorKind::InvalidJob
            ) =>
        {
            Err(error)
        }
        _ => Ok(()),
    }
}
