//! The background process that submits a sweep's waiting tasks as room appears, and stores outcomes that the
//! scheduler would forget. Any command on the sweep starts one if there is none, and two at once do no harm.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::sys::sync::Mutex;
use drmaa_core::sys::{executable, host, supervise};
use drmaa2::sweep::{Feeder, Sweep, Task};
use serde::{Deserialize, Serialize};

use super::{is_unsubmitted, totals, wait};
use crate::table::tell;

/// The pause between two looks at the sweep. It doubles while no task ends.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A feeder that has been silent for this long counts as dead.
const SILENCE_SECONDS: i64 = 180;

/// What the feeder last wrote in the session's folder.
#[derive(Default, Serialize, Deserialize)]
struct Heartbeat {
    host: String,
    pid: u32,
    time: i64,
    /// Why tasks are not submitted yet.
    reason: Option<String>,
    /// It has no login to a remote cluster.
    #[serde(default)]
    has_lost_login: bool,
}

impl Heartbeat {
    fn path(name: &str) -> Result<PathBuf> {
        Ok(Sweep::folder(name)?.join("feeder.json"))
    }

    fn read(name: &str) -> Self {
        let json = Self::path(name).ok().and_then(|path| fs::read(path).ok());
        json.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    /// Without it there may be a second feeder, so a failure is passed over.
    fn write(&self, name: &str) {
        if let (Ok(path), Ok(json)) = (Self::path(name), serde_json::to_vec(self)) {
            let draft = path.with_extension(format!("{:x}", host::random()));
            let _ = fs::write(&draft, json)
                .and_then(|()| fs::rename(&draft, path))
                .or_else(|_| fs::remove_file(&draft));
        }
    }

    fn of_this_process(reason: Option<String>, has_lost_login: bool) -> Self {
        Self { host: host::hostname(), pid: std::process::id(), time: host::now(), reason, has_lost_login }
    }

    fn is_of_another_live_feeder(&self) -> bool {
        let runs_here = || {
            let words = fs::read(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default();
            self.pid != std::process::id() && words.split(|byte| *byte == 0).nth(1) == Some(b"feed")
        };
        (host::now() - self.time).abs() < SILENCE_SECONDS && (self.host != host::hostname() || runs_here())
    }
}

/// Why tasks are not submitted yet, as last seen.
pub fn reason(sweep: &Sweep) -> Option<String> {
    Heartbeat::read(&sweep.name).reason
}

/// Submits what there is room for now.
pub fn feed_once(sweep: &Sweep) -> Result<()> {
    if let Some(reason) = Feeder::new(sweep).feed()? {
        Heartbeat { reason: Some(reason.message), ..Heartbeat::read(&sweep.name) }.write(&sweep.name);
    }
    Ok(())
}

fn has_work(sweep: &Sweep, tasks: &[Task]) -> Result<bool> {
    Ok(tasks.iter().any(is_unsubmitted) || sweep.has_unreleased_jobs()? || !sweep.keeps_outcomes(tasks)?)
}

pub fn ensure_running(sweep: &Sweep, tasks: &[Task]) -> Result<()> {
    // A feeder may have outlived the ssh agent that it logs in with. A command that has just logged in replaces it, but
    // only at its first look, as each new feeder tries a login.
    static SEEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let is_first_look = SEEN.lock().insert(sweep.name.clone());
    let is_vacant = || {
        let heartbeat = Heartbeat::read(&sweep.name);
        !heartbeat.is_of_another_live_feeder() || is_first_look && heartbeat.has_lost_login
    };
    if is_vacant() && has_work(sweep, tasks)? {
        let started = executable::drmaa().and_then(|program| {
            let mut command = Command::new(program);
            command
                .args(["feed", "--", &sweep.name])
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            supervise::spawn_helper(&mut command, false).map_err(|error| error.to_string())
        });
        match started {
            Ok(pid) if is_vacant() => {
                Heartbeat { pid, ..Heartbeat::of_this_process(reason(sweep), false) }.write(&sweep.name)
            }
            Ok(_) => {}
            Err(why) => {
                tell(format!("can't start a process to look after the sweep, so only this one does: {why}"));
                feed_once(sweep)?;
            }
        }
    }
    Ok(())
}

/// The process itself.
pub fn feed(name: &str) -> Result<ExitCode> {
    let Some(sweep) = open_when_reachable(name)? else { return Ok(ExitCode::SUCCESS) };
    let mut feeding = FeedLoop {
        sweep: &sweep,
        feeder: Feeder::new(&sweep),
        fed: None,
        reason: reason(&sweep),
        pause: SHORTEST_PAUSE,
    };
    while !Heartbeat::read(name).is_of_another_live_feeder() {
        match feeding.step() {
            Ok(true) => {}
            Ok(false) => break,
            Err(error) if error.kind == ErrorKind::NoSession => return Ok(ExitCode::SUCCESS),
            // The disk or the scheduler may be back soon.
            Err(Error { message, .. }) => {
                feeding.write_heartbeat(Some(message));
                std::thread::sleep(LONGEST_PAUSE);
            }
        }
    }
    sweep.session.close().map(|()| ExitCode::SUCCESS)
}

/// If this process gave up, each look at the sweep would start another, and each would try a login of its own.
fn open_when_reachable(name: &str) -> Result<Option<Sweep>> {
    let mut pause = SHORTEST_PAUSE;
    loop {
        match Sweep::open(name) {
            Err(error) if error.kind == ErrorKind::Communication => {
                if Heartbeat::read(name).is_of_another_live_feeder() {
                    return Ok(None);
                }
                Heartbeat::of_this_process(Some(error.message), true).write(name);
                std::thread::sleep(pause);
                pause = LONGEST_PAUSE.min(2 * pause);
            }
            opened => return opened,
        }
    }
}

struct FeedLoop<'a> {
    sweep: &'a Sweep,
    feeder: Feeder<'a>,
    /// When it last tried to submit, and how many tasks were unfinished then.
    fed: Option<(Instant, usize)>,
    reason: Option<String>,
    pause: Duration,
}

impl FeedLoop<'_> {
    /// Unless another feeder has taken over.
    fn write_heartbeat(&self, reason: Option<String>) {
        let Sweep { name, session, .. } = self.sweep;
        if !Heartbeat::read(name).is_of_another_live_feeder() {
            Heartbeat::of_this_process(reason, session.has_lost_login()).write(name);
        }
    }

    /// Gives whether there is more to do.
    fn step(&mut self) -> Result<bool> {
        let (sweep, began) = (self.sweep, Instant::now());
        self.write_heartbeat(self.reason.clone());
        let tasks = sweep.snapshot(false)?.tasks;
        let (unfinished, cost) = (totals(&tasks).unfinished(), began.elapsed());
        if !has_work(sweep, &tasks)? {
            // A retry that saw the heartbeat has left its tasks to this process, so it looks once more.
            let _ = fs::remove_file(Heartbeat::path(&sweep.name)?);
            return has_work(sweep, &sweep.snapshot(false)?.tasks);
        }
        let has_changed = self.fed.is_none_or(|(_, then)| then != unfinished);
        self.pause = if has_changed { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(2 * self.pause) };
        if has_changed || self.fed.is_some_and(|(time, _)| time.elapsed() >= LONGEST_PAUSE) {
            self.fed = Some((Instant::now(), unfinished));
            // A refusal for good is stored as the tasks' outcome.
            self.reason = self.feeder.feed().unwrap_or_else(Some).map(|error| error.message);
            self.write_heartbeat(self.reason.clone());
        }
        wait::pause(&sweep.session, &tasks, self.pause.max(10 * cost).min(2 * LONGEST_PAUSE))?;
        Ok(true)
    }
}
