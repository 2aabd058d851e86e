//! Running a job as if it were a child of this command: its output is shown, and Ctrl-C ends it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use libc::{SIGHUP, SIGINT, SIGPIPE, SIGTERM};

use super::capture::{self, Echo, Spool};
use super::follow::Follower;
use super::report::{self, Job};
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
    interrupt: Arc<AtomicUsize>,
}

impl Attended {
    pub fn submit(mut self) -> Result<Running> {
        // From here on a signal is only noted, so that none can fall between the submission and its id.
        let interrupt = catch_signals()
            .map_err(|error| ErrorKind::Internal.because(format!("can't catch signals: {error}")))?;
        if self.feeds_stdin {
            let path = self.spool.folder().join("stdin");
            self.spec.stdin = Some(Text::from(&path));
            let copier = thread::spawn(move || capture::keep_stdin(&path));
            while !copier.is_finished() && interrupt.load(Ordering::Relaxed) == 0 {
                thread::sleep(GLANCE);
            }
            if let signal @ 1.. = interrupt.load(Ordering::Relaxed) {
                drop(self);
                die_of(signal);
            }
            joined(copier)?;
        }
        if self.spec.array.is_none() {
            self.echo(None).iter().for_each(Echo::create_files);
        }
        Ok(Running { ids: self.session.submit(&self.spec)?, job: self, interrupt })
    }

    fn echo(&self, task: Option<u32>) -> Option<Echo> {
        let paths: Option<(&Text, &Text)> = self.spec.stdout.as_ref().zip(self.spec.stderr.as_ref());
        paths.filter(|_| self.echoes).map(|(stdout, stderr)| Echo::new(stdout, stderr, task))
    }
}

impl Running {
    /// Follows the job to its end. After a signal it cancels the job, and then dies of that signal, as
    /// a shell expects of the command that it waits for.
    pub fn follow(self) -> Result<Vec<Job>> {
        let mut follower = Follower::start(&self.job.session, &self.ids, self.job.shows_progress);
        let outcome = self.relay(&mut follower);
        let (jobs, signal) = (follower.finish(), self.interrupt.load(Ordering::Relaxed));
        if let Err(error) = outcome {
            // The job may still be writing there.
            let folder = self.job.spool.folder().display().to_string();
            std::mem::forget(self.job.spool);
            return Err(error.kind.because(format!("{error}; output that was not shown is in {folder}")));
        }
        drop(self.job);
        if signal != 0 {
            die_of(signal);
        }
        Ok(jobs)
    }

    /// A single job's output is shown as it comes, and a task's all at once when it ends.
    fn relay(&self, follower: &mut Follower) -> Result<()> {
        let mut live = self.job.echo(None).filter(|_| self.job.spec.array.is_none());
        let (mut canceller, mut is_told, mut can_write) = (Some(self.cancel_on_signal()), false, true);
        while !follower.is_done() {
            let ended = follower.next_end()?;
            let mut of_task = ended.as_ref().and_then(|id| self.job.echo(Some(id.task?)));
            if let Some(echo) = live.as_mut().or(of_task.as_mut()).filter(|echo| can_write && echo.has_news())
            {
                match follower.make_room(|| echo.show(ended.is_some())) {
                    Ok(()) => {}
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                        self.interrupt.store(SIGPIPE as usize, Ordering::Relaxed);
                        can_write = false;
                    }
                    // The terminal is gone.
                    Err(_) if self.interrupt.load(Ordering::Relaxed) != 0 => can_write = false,
                    Err(error) => {
                        let job = report::ids(&self.ids);
                        return Err(ErrorKind::OutOfResource
                            .because(format!("can't show the output of job {job}: {error}")));
                    }
                }
            }
            of_task.iter().for_each(Echo::remove_files);
            let signal = self.interrupt.load(Ordering::Relaxed) as i32;
            if signal != 0 && signal != SIGPIPE && !std::mem::replace(&mut is_told, true) {
                follower.make_room(|| tell(format!("cancelling job {}", report::ids(&self.ids))));
            }
            canceller.take_if(|thread| thread.is_finished()).map(joined).transpose()?;
        }
        Ok(())
    }

    /// A thread of its own, because this one may be stuck writing to a pager.
    fn cancel_on_signal(&self) -> JoinHandle<Result<()>> {
        let (session, ids, interrupt) = (self.job.session.clone(), self.ids.clone(), self.interrupt.clone());
        thread::spawn(move || {
            while interrupt.load(Ordering::Relaxed) == 0 {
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

fn die_of(signal: usize) -> ! {
    let _ = signal_hook::low_level::emulate_default_handler(signal as i32);
    std::process::exit(128 + signal as i32)
}

/// Gives the place where a signal's number appears. A second Ctrl-C ends the command at once.
fn catch_signals() -> io::Result<Arc<AtomicUsize>> {
    let (caught, pressed) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
    signal_hook::flag::register_conditional_default(SIGINT, pressed.clone())?;
    signal_hook::flag::register(SIGINT, pressed)?;
    for signal in [SIGINT, SIGTERM].into_iter().chain((!is_under_nohup()).then_some(SIGHUP)) {
        signal_hook::flag::register_usize(signal, caught.clone(), signal as usize)?;
    }
    Ok(caught)
}

fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|signals| signals & 1 << (SIGHUP - 1) != 0)
}
