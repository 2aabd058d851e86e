//! Running a job as if it were a child of this command: its output is shown, and Ctrl-C ends it.

use std::io::{self, Write};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use libc::SIGPIPE;

use super::echo::Echo;
use super::follow::Follower;
use super::report::{self, Job};
use super::signals::{Interrupt, die_of};
use super::spool::{self, Spool};
use super::table::tell;
use crate::error::{Error, ErrorKind, Result};
use crate::job::{Action, JobId, JobSpec, Text};
use crate::session::Session;

/// How often a thread looks whether a signal has come.
const GLANCE: Duration = Duration::from_millis(20);

/// A job to run in the foreground.
pub struct Attended {
    pub session: Arc<Session>,
    pub spec: JobSpec,
    /// Kept until the job has ended.
    pub spool: Spool,
    /// Whether the job reads this process's stdin.
    pub feeds_stdin: bool,
    /// Whether to copy the files that `spec` names for stdout and stderr to this process's.
    pub echoes: bool,
    pub shows_progress: bool,
}

/// A job that has been submitted and is not followed yet.
pub struct Running {
    job: Attended,
    ids: Vec<JobId>,
    interrupt: Interrupt,
    /// For a job that is no array.
    live: Option<Echo>,
}

impl Attended {
    pub fn submit(mut self) -> Result<Running> {
        // From here on a signal is only noted, so that none can fall between the submission and its id.
        let interrupt = Interrupt::catch()
            .map_err(|error| ErrorKind::Internal.because(format!("can't catch signals: {error}")))?;
        if self.feeds_stdin {
            let path = self.spool.folder().join("stdin");
            self.spec.stdin = Some(Text::from(&path));
            let copier = thread::spawn(move || spool::keep_stdin(&path));
            while !copier.is_finished() && interrupt.signal().is_none() {
                thread::sleep(GLANCE);
            }
            if let Some(signal) = interrupt.signal() {
                drop(self);
                die_of(signal);
            }
            joined(copier)?;
        }
        let mut live = self.echo(None).filter(|_| self.spec.array.is_none());
        live.iter_mut().for_each(Echo::prepare);
        Ok(Running { ids: self.session.submit(&self.spec)?, job: self, interrupt, live })
    }

    fn echo(&self, task: Option<u32>) -> Option<Echo> {
        let paths: Option<(&Text, &Text)> = self.spec.stdout.as_ref().zip(self.spec.stderr.as_ref());
        paths.filter(|_| self.echoes).map(|(stdout, stderr)| Echo::new(stdout, stderr, task))
    }
}

impl Running {
    /// Follows the job to its end. After a signal it cancels the job, and then dies of that signal, as
    /// a shell expects of the command that it waits for.
    pub fn follow(mut self) -> Result<Vec<Job>> {
        let mut follower = Follower::start(&self.job.session, &self.ids, self.job.shows_progress);
        let outcome = self.relay(&mut follower);
        let (jobs, signal) = (follower.finish(), self.interrupt.signal());
        if let Err(error) = outcome {
            // The job may still be writing there.
            let folder = self.job.spool.folder().display().to_string();
            std::mem::forget(self.job.spool);
            return Err(error.kind.because(format!("{error}; output that was not shown is in {folder}")));
        }
        drop(self.job);
        if let Some(signal) = signal {
            die_of(signal);
        }
        Ok(jobs)
    }

    /// A single job's output is shown as it comes, and a task's all at once when it ends.
    fn relay(&mut self, follower: &mut Follower) -> Result<()> {
        let (mut live, mut canceller) = (self.live.take(), Some(self.cancel_on_signal()));
        let (mut is_told, mut can_write) = (false, true);
        while !follower.is_done() {
            let ended = follower.next_end()?;
            let mut of_task = ended.as_ref().and_then(|id| self.job.echo(Some(id.task?)));
            if let Some(echo) = live.as_mut().or(of_task.as_mut())
                && can_write
                && echo.has_news()
            {
                can_write = self.show(echo, ended.is_some(), follower)?;
            }
            of_task.iter().for_each(Echo::remove_files);
            if !is_told && self.interrupt.signal().is_some_and(|signal| signal != SIGPIPE) {
                follower.make_room(|| tell(format!("cancelling job {}", report::ids(&self.ids))));
                is_told = true;
            }
            canceller.take_if(|thread| thread.is_finished()).map(joined).transpose()?;
        }
        Ok(())
    }

    /// Tells whether anybody is still there to read.
    fn show(&self, echo: &mut Echo, has_ended: bool, follower: &mut Follower) -> Result<bool> {
        let has_bar = follower.has_bar();
        let shown = follower.make_room(|| {
            echo.show(has_ended)?;
            // The bar is drawn from where the cursor is, and erased a whole line at a time.
            if has_bar && echo.stopped_mid_line() { writeln!(io::stderr()) } else { Ok(()) }
        });
        match shown {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                self.interrupt.note(SIGPIPE);
                Ok(false)
            }
            // The terminal is gone.
            Err(_) if self.interrupt.signal().is_some() => Ok(false),
            Err(error) => Err(ErrorKind::OutOfResource
                .because(format!("can't show the output of job {}: {error}", report::ids(&self.ids)))),
        }
    }

    /// A thread of its own, because this one may be stuck writing to a pager.
    fn cancel_on_signal(&self) -> JoinHandle<Result<()>> {
        let (session, ids, interrupt) = (self.job.session.clone(), self.ids.clone(), self.interrupt.clone());
        thread::spawn(move || {
            while interrupt.signal().is_none() {
                thread::sleep(GLANCE);
            }
            let within = |error: Error| error.within(format!("job {} was not cancelled", report::ids(&ids)));
            let refused = session.control_many(&ids, Action::Terminate).map_err(within)?.refused;
            let has_ended =
                |error: &Error| matches!(error.kind, ErrorKind::InvalidState | ErrorKind::InvalidJob);
            let refusal = refused.into_iter().map(|(_, error)| error).find(|error| !has_ended(error));
            refusal.map_or(Ok(()), |error| Err(within(error)))
        })
    }
}

fn joined(thread: JoinHandle<Result<()>>) -> Result<()> {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
