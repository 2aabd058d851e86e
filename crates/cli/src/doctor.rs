//! `drmaa doctor`: what is in use and why, what is wrong, and what to do about it.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use drmaa_core::backend::Warning;
use drmaa_core::config::{Config, MissingJobs, SITE_FILES};
use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::logging;
use drmaa_core::sys::{executable, host, state_dir};
use drmaa_registry::{Contact, Session};
use serde::Serialize;
use serde_json::json;

use crate::exit_status::FAILED;
use crate::report;
use crate::spool::Spool;
use crate::table::{self, Table, Tone, printable};
use crate::test_job::TestJob;

const CHECK_THE_LOGIN: &str = "Check that you can get there by hand with no question asked, as this user, and run sbatch \
                               there. With ssh, the host's key must be known already.";

#[derive(Default, Serialize)]
struct Findings {
    facts: Vec<Fact>,
    /// Things that work, but perhaps not as the user thinks.
    warnings: Vec<Warning>,
    problems: Vec<Warning>,
}

#[derive(Serialize)]
struct Fact {
    topic: String,
    text: String,
}

pub fn run(contact: Option<&str>, as_json: bool, test_job: Option<TestJob>) -> ExitCode {
    // Unknown keys in the configuration are only logged.
    log::set_max_level(log::max_level().max(log::LevelFilter::Warn));
    let mut findings = Findings::default();
    findings.installation();
    let config = findings.configuration();
    let session = findings.backend(contact, config.clone());
    findings.state();
    findings.environment(contact, config);
    match (session, test_job) {
        (Err(problem), _) => findings.problems.push(problem),
        (Ok(session), Some(job)) => {
            let failure =
                job.run(&session, |step, text| findings.note(&format!("test job: {step}"), text)).err();
            findings.problems.extend(failure);
        }
        (Ok(_), None) => {}
    }
    if as_json {
        report::print_json(&json!(findings));
    } else {
        findings.print();
    }
    if findings.problems.is_empty() { 0 } else { FAILED }.into()
}

impl Findings {
    fn note(&mut self, topic: &str, text: impl ToString) {
        self.facts.push(Fact { topic: topic.into(), text: text.to_string() });
    }

    fn installation(&mut self) {
        self.note("version", concat!("libdrmaa ", env!("CARGO_PKG_VERSION")));
        self.note("native transport", format!("built for {}", drmaa_registry::native_slurm_releases()));
        match executable::drmaa() {
            Ok(path) => self.note("command", path.display()),
            Err(why) => {
                self.problems.push(Warning::new(why, "Unset DRMAA_EXECUTABLE, or point it at this command."))
            }
        }
        let Some(library) = host::variable("DRMAA_LIBRARY_PATH").map(PathBuf::from) else {
            return self
                .note("library", "DRMAA_LIBRARY_PATH is not set; drmaa-python takes the system's libdrmaa");
        };
        self.note("library", format!("{} (DRMAA_LIBRARY_PATH)", library.display()));
        let advice = "Set DRMAA_LIBRARY_PATH to this installation's libdrmaa.so.1.";
        match is_this_library(&library) {
            Ok(true) => {}
            // A bare name is the dynamic linker's to find.
            Err(_) if library.parent() == Some(Path::new("")) => {}
            Ok(false) => self.warnings.push(Warning::new(
                format!("{} is not this library, so Python clients use something else", library.display()),
                advice,
            )),
            Err(error) => {
                self.problems.push(Warning::new(format!("can't read {}: {error}", library.display()), advice))
            }
        }
    }

    /// The configuration, or the defaults where it is broken, so that the other checks still run.
    fn configuration(&mut self) -> Config {
        let config = match Config::load() {
            Ok(config) => config,
            Err(error) => {
                self.note("configuration", "broken; the checks below use the defaults");
                self.problems.push(Warning::new(&error, advice(&error)));
                return Config::default();
            }
        };
        if config.files.is_empty() {
            self.note(
                "configuration",
                "none (/etc/slurm_drmaa.conf, ~/.slurm_drmaa.conf, $SLURM_DRMAA_CONF)",
            );
        }
        let named = host::variable("SLURM_DRMAA_CONF").map(PathBuf::from);
        for file in &config.files {
            let why = match file {
                _ if Some(file) == named.as_ref() => "named by SLURM_DRMAA_CONF",
                _ if SITE_FILES.iter().any(|site| file == Path::new(site)) => "the site's",
                _ => "yours",
            };
            self.note("configuration", format!("{} ({why})", file.display()));
        }
        if !config.categories.is_empty() {
            self.note("categories", config.categories.keys().cloned().collect::<Vec<_>>().join(", "));
        }
        if config.missing_jobs == MissingJobs::Ignore {
            self.warnings.push(Warning::new(
                "missing_jobs is ignore, so a job that vanishes after it started counts as a success",
                "Remove the key from the configuration, unless that is what you want.",
            ));
        }
        config
    }

    fn backend(&mut self, contact: Option<&str>, config: Config) -> Result<Session, Warning> {
        let problem = |error: Error| Warning::new(&error, advice(&error));
        let choice = Contact::choose(contact, &config).map_err(problem)?;
        self.note("backend", format!("{} ({})", choice.contact, choice.why));
        self.warnings.extend((choice.contact.kind().warnings)());
        let session = Session::open_with(Some(&choice.contact.to_string()), config).map_err(problem)?;
        session.backend().account().map_err(|error| Warning::new(error, CHECK_THE_LOGIN))?;
        let began = Instant::now();
        let jobs = session.backend().jobs(false);
        let took = began.elapsed().as_millis();
        let about = session.backend().about();
        self.note(
            "scheduler",
            [Some(about.system), about.version].into_iter().flatten().collect::<Vec<_>>().join(" "),
        );
        about.facts.iter().for_each(|(topic, text)| self.note(topic, text));
        self.warnings.extend(about.warnings);
        let unfinished = jobs.map_err(problem)?.iter().filter(|(_, status)| !status.has_ended()).count();
        self.note("query", format!("answered in {took} ms; unfinished jobs of yours: {unfinished}"));
        self.shared_files(&session);
        Ok(session)
    }

    /// A job starts in the current folder and writes its output there. A folder of the same name on the other machine
    /// may be another one, so this makes a new one inside it, and looks for that.
    fn shared_files(&mut self, session: &Session) {
        let Some(remote) = session.backend().remote() else { return };
        let here = std::env::current_dir().unwrap_or_default();
        if rustix::fs::access(&here, rustix::fs::Access::WRITE_OK).is_err() {
            return self.warnings.push(Warning::new(
                format!("shared files were not checked, as you can't write in {}", here.display()),
                "Run this in the folder where the jobs will run.",
            ));
        }
        match Spool::create_in(session, &here) {
            Ok(spool) => {
                spool.discard();
                self.note("shared files", format!("{} is the same folder on {}", here.display(), remote.name()));
                let advice = "Run jobs as the folder's owner, or give that user access with a group or an ACL.";
                self.warnings.extend(remote.check_writable(&here).err().map(|error| Warning::new(error, advice)));
            }
            Err(error) => self.problems.push(Warning::new(
                error.within("the check of shared files failed"),
                "Run this in the folder where the jobs will run. Mount it here under the path that it has on the cluster.",
            )),
        }
    }

    /// What a portal would trip over, since it runs as a service and may submit through sudo.
    fn environment(&mut self, contact: Option<&str>, config: Config) {
        let Ok(choice) = Contact::choose(contact, &config) else { return };
        if choice.is_fallback {
            self.warnings.push(Warning::new(
                "no Slurm was found, so jobs run on this machine",
                "On a cluster, put sbatch on PATH, and write contact: slurm in /etc/slurm_drmaa.conf. Elsewhere, write contact: local.",
            ));
        } else if contact.is_none()
            && let Ok(other) = Contact::choose_among(&[("the configuration", config.contact.as_deref())])
            && (other.contact.name() != choice.contact.name()
                || other.contact.other_machine() != choice.contact.other_machine())
        {
            self.warnings.push(Warning::new(
                format!(
                    "without DRMAA_CONTACT, as under systemd or sudo, the contact would be {}",
                    other.contact
                ),
                "For a portal, set the key contact in /etc/slurm_drmaa.conf instead.",
            ));
        }
        let level = std::env::var("DRMAA_LOG_LEVEL").unwrap_or_default();
        if !logging::shows_notices(&level) {
            self.warnings.push(Warning::new(
                format!("with DRMAA_LOG_LEVEL={level}, outages and lost jobs are not logged"),
                "Unset it, or set it to WARNING.",
            ));
        }
    }

    fn state(&mut self) {
        match state_dir::private("") {
            Ok(folder) => self.note("state directory", folder.components().as_path().display()),
            Err(error) => self.warnings.push(Warning::new(
                error,
                "Set DRMAA_STATE_DIR to a folder of yours. Only DRMAA 1.0 on Slurm works without one.",
            )),
        }
    }

    fn print(&self) {
        let mut facts = Table::default();
        self.facts.iter().for_each(|fact| facts.row([Tone::Heading.cell(&fact.topic), (&fact.text).into()]));
        table::print(facts);
        for (label, findings) in
            [(Tone::Warning.paint("Warning"), &self.warnings), (Tone::Bad.paint("Problem"), &self.problems)]
        {
            for Warning { text, advice, .. } in findings {
                table::print(format!("\n{label}: {}\n  {advice}\n", printable(text)));
            }
        }
        if self.problems.is_empty() {
            table::print(format!("\n{}\n", Tone::Good.paint("No problems found.")));
        }
    }
}

/// Looks for a variable's name that only this library reads. Loading an unknown library would run its code.
fn is_this_library(path: &Path) -> std::io::Result<bool> {
    const MARK: &[u8] = b"DRMAA_EXECUTABLE";
    Ok(path.metadata()?.is_file() && std::fs::read(path)?.windows(MARK.len()).any(|bytes| bytes == MARK))
}

pub fn advice(error: &Error) -> &'static str {
    match error.kind {
        ErrorKind::Configuration => "Correct that file, or move it away to get the defaults.",
        ErrorKind::InvalidContact => {
            "Correct --contact, DRMAA_CONTACT or the configuration's contact, or remove it to get the default."
        }
        ErrorKind::Communication | ErrorKind::Timeout | ErrorKind::TryLater => {
            "For Slurm, check with scontrol ping that the controller is up and that SLURM_CONF is right. \
             To run jobs on this machine instead, set DRMAA_CONTACT=local."
        }
        ErrorKind::Permission => "Check that munged runs here, and that your account may use the cluster.",
        ErrorKind::OutOfResource => "Free some space, or set DRMAA_STATE_DIR to a folder that has some.",
        _ => {
            "For Slurm, check that sinfo works in this shell (PATH, SLURM_CONF). \
             To run jobs on this machine instead, set DRMAA_CONTACT=local."
        }
    }
}
