//! Running a job as if it were a child of this command: its output is shown, and Ctrl-C ends it.

use std::io::{self, Write};
use std::sync::Arc;

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::{Cause, JobId, JobSpec, Text};
use drmaa_registry::Session;
use libc::SIGPIPE;

use crate::progress::Progress;
use crate::report::{self, Job};
use crate::signals::{Interrupt, die_of};
use crate::spool::Spool;
use crate::table::tell;
use crate::tail::{Kept, OutputTail};
use crate::waiter::{self, WaitPurpose, Waiter};

/// A job to run in the foreground.
pub struct ForegroundJob {
    pub session: Arc<Session>,
    pub spec: JobSpec,
    pub spool: Spool,
    /// Whether the job reads this process's stdin.
    pub feeds_stdin: bool,
    /// Whether to copy the files that `spec` names for stdout and stderr to this process's.
    pub shows_output: bool,
    pub shows_progress: bool,
}

/// A job that has been submitted and is not followed yet.
pub struct Running {
    job: ForegroundJob,
    ids: Arc<[JobId]>,
    interrupt: Interrupt,
    progress: Progress,
    /// For a job that is no array.
    live: Option<OutputTail>,
    /// The most serious reason so far to keep the spool folder.
    kept: Option<Kept>,
    /// A pipe was closed, so the rest of the output is not wanted.
    has_lost_reader: bool,
}

impl ForegroundJob {
    pub fn submit(mut self) -> Result<Running> {
        let (interrupt, waiter) = self.prepare().inspect_err(|_| self.spool.discard())?;
        let mut live = self.tail(None).filter(|_| self.spec.array.is_none());
        live.iter_mut().for_each(OutputTail::prepare);
        let ids: Arc<[JobId]> = match self.session.submit(&self.spec) {
            Ok(ids) => ids.into(),
            // A submission that got no answer may have made a job, and that may have written.
            Err(error) => {
                if let Some(tail) = &mut live {
                    tail.refresh();
                    tail.remove_shown(self.spool.folder());
                }
                let note = self.spool.remove().err().map(|_| format!("; {}", self.whereabouts()));
                return Err(error.kind.because(error.message + &note.unwrap_or_default()));
            }
        };
        let progress = Progress::with(Ok(waiter), &self.session, ids.clone(), self.shows_progress);
        Ok(Running { job: self, ids, interrupt, progress, live, kept: None, has_lost_reader: false })
    }

    /// Starts the thread and the signal handlers that following the job needs, so that a failure comes before
    /// there is a job.
    fn prepare(&mut self) -> Result<(Interrupt, Waiter)> {
        // From here on a signal is only noted, so that none can fall between the submission and its id.
        let interrupt = Interrupt::catch()
            .map_err(|error| ErrorKind::Internal.because(format!("can't catch signals: {error}")))?;
        // The waiter polls. The session's thread would start after the submission, and could take the last
        // process that the limit allows from `squeue`.
        self.session.reconfigure(|config| {
            config.wait_thread = false;
            Ok(())
        })?;
        // A poll takes a thread, a shell and a command. The native transport starts three threads when it first
        // needs them: one for requests, and two for callbacks.
        let for_a_poll = if self.session.capabilities().runs_on_cluster { 6 } else { 0 };
        let waiter = Waiter::start(&self.session, WaitPurpose::Foreground(interrupt.clone()))
            .and_then(|waiter| waiter::check_room(for_a_poll).map(|()| waiter))
            .map_err(|error| error.within("the job was not submitted"))?;
        if self.feeds_stdin {
            self.spec.stdin = Some(Text::from(&self.spool.keep_stdin(&interrupt)?));
            if let Some(signal) = interrupt.signal() {
                self.spool.discard();
                die_of(signal);
            }
        }
        Ok((interrupt, waiter))
    }

    fn whereabouts(&self) -> String {
        format!("output that was not shown is in {}", self.spool.folder().display())
    }

    fn tail(&self, task: Option<u32>) -> Option<OutputTail> {
        let paths: Option<(&Text, &Text)> = self.spec.stdout.as_ref().zip(self.spec.stderr.as_ref());
        paths.filter(|_| self.shows_output).map(|(stdout, stderr)| OutputTail::new(stdout, stderr, task))
    }
}

impl Running {
    /// Follows the job to its end. After a signal it cancels the job, and then dies of that signal, as
    /// a shell expects of the command that it waits for.
    pub fn follow(mut self) -> Result<Vec<Job>> {
        let (shown, ids) = (self.show_output(), report::ids(&*self.ids));
        let (jobs, signal) = (self.progress.finish(), self.interrupt.signal());
        let whereabouts = self.job.whereabouts();
        if let Err(error) = shown {
            let fate = (jobs.len() < self.ids.len()).then(|| format!("job {ids} may still be running, and "));
            return Err(error.kind.because(format!("{error}; {}{whereabouts}", fate.unwrap_or_default())));
        }
        let unread = |_| Kept::NotShown("a file is left that was not read".into());
        match self.kept.or_else(|| self.job.spool.remove().err().map(unread)) {
            None => {}
            Some(_) if self.has_lost_reader => self.job.spool.discard(),
            Some(Kept::NotShown(why)) if signal.is_none() => {
                return Err(ErrorKind::OutOfResource
                    .because(format!("can't show all the output of job {ids}: {why}; {whereabouts}")));
            }
            Some(Kept::InDoubt(why) | Kept::NotShown(why)) => {
                tell(format!("the output of job {ids} may be incomplete: {why}; {whereabouts}"))
            }
        }
        drop(self.job);
        if let Some(signal) = signal {
            die_of(signal);
        }
        Ok(jobs)
    }

    /// A single job's output is shown as it comes, and a task's all at once when it ends.
    fn show_output(&mut self) -> Result<()> {
        let (mut live, mut has_warned) = (self.live.take(), false);
        while !self.progress.is_done() {
            let ended = self.progress.next_end()?;
            let mut of_task = ended.as_ref().and_then(|(id, _)| self.job.tail(Some(id.task?)));
            match (live.as_mut().or(of_task.as_mut()), ended) {
                (Some(tail), Some(job)) => self.show_the_rest(tail, &job)?,
                (Some(tail), None) => self.show(tail, false)?,
                (None, _) => {}
            }
            if !has_warned && self.interrupt.signal().is_some_and(|signal| signal != SIGPIPE) {
                self.progress.make_room(|| tell(format!("cancelling job {}", report::ids(&*self.ids))));
                has_warned = true;
            }
        }
        Ok(())
    }

    /// For a job that has ended. Its files are deleted only if they are known to be whole, and were shown.
    fn show_the_rest(&mut self, tail: &mut OutputTail, (id, status): &Job) -> Result<()> {
        tail.refresh();
        self.show(tail, true)?;
        let kept = match status.outcome().map(|outcome| outcome.cause) {
            Some(Cause::Lost | Cause::NodeFailure) => {
                Some(Kept::InDoubt(format!("the scheduler lost touch with job {id}, which may write more")))
            }
            _ => tail.remove_shown(self.job.spool.folder()),
        };
        self.kept = self.kept.take().max(kept);
        Ok(())
    }

    fn show(&mut self, tail: &mut OutputTail, has_ended: bool) -> Result<()> {
        if self.has_lost_reader || !tail.has_unshown() {
            return Ok(());
        }
        let has_bar = self.progress.has_bar();
        let shown = self.progress.make_room(|| {
            tail.show(has_ended)?;
            // The bar is drawn from where the cursor is, and erased a whole line at a time.
            if has_bar && tail.stopped_mid_line() { writeln!(io::stderr()) } else { Ok(()) }
        });
        match shown {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                self.interrupt.note(SIGPIPE);
                self.has_lost_reader = true;
                Ok(())
            }
            // After a hangup the terminal is gone, and the job is still to be waited for.
            Err(error) if self.interrupt.signal().is_none() => Err(ErrorKind::OutOfResource
                .because(format!("can't show the output of job {}: {error}", report::ids(&*self.ids)))),
            _ => Ok(()),
        }
    }
}
