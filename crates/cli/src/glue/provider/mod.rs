//! `info-dynamic-slurm`: a BDII plugin that updates the entries of a site's static LDIF files.

pub mod config;
mod overlay;

use std::path::{Path, PathBuf};
use std::time::Duration;

use drmaa_core::cluster::Cluster;
use drmaa_core::cluster::accounting::Accounting;
use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::sys::process::Command;

use super::ldif::{self, Entry};
use super::{Site, text};
use config::Config;
use overlay::Overlay;

const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

/// The configuration and the static entries.
pub struct Provider {
    config: Config,
    folder: PathBuf,
    glue1: Vec<Entry>,
    glue2: Vec<Entry>,
}

impl Provider {
    pub fn load(file: &Path) -> Result<Self> {
        let config = Config::parse(&text::read(file, config::MAX_SIZE)?)
            .map_err(|error| error.within(file.display()))?;
        let folder = config::ldif_folder(&text::read(&config.bdii_file, config::MAX_SIZE)?);
        let files = ldif_files(&folder)?;
        // Where a schema's usual files all exist, no other is read.
        let read = |is_wanted: bool, usual: &[&str]| -> Result<Vec<Entry>> {
            let usual: Vec<_> = usual.iter().map(|name| folder.join(name)).collect();
            let chosen = if usual.iter().all(|file| files.contains(file)) { &usual } else { &files };
            let mut entries = Vec::new();
            for file in chosen.iter().filter(|_| is_wanted) {
                let text = text::read(file, ldif::MAX_SIZE)?;
                entries.extend(ldif::parse(&text).map_err(|error| error.within(file.display()))?);
            }
            Ok(entries)
        };
        Ok(Self {
            glue1: read(config.glue1, &["static-file-CE.ldif"])?,
            glue2: read(config.glue2, &["ComputingManager.ldif", "ComputingShare.ldif"])?,
            config,
            folder,
        })
    }

    /// The changed attributes of each static entry that we know, GLUE 1 first.
    pub fn updates(&self, cluster: &Cluster, accounting: &Accounting, warn: &dyn Fn(String)) -> Vec<Entry> {
        let site = Site::new(cluster, accounting, &self.config.vo_of_group);
        let overlay = Overlay { site: &site, is_draining: self.probe_says_draining(warn), warn };
        let updates =
            [overlay.glue1(&self.glue1), overlay.glue2(&self.glue2, self.config.accelerators)].concat();
        if updates.is_empty() {
            warn(format!("no LDIF file in {} has an entry to update", self.folder.display()));
        }
        updates
    }

    fn probe_says_draining(&self, warn: &dyn Fn(String)) -> bool {
        let [program, args @ ..] = &self.config.probe[..] else { return false };
        let probe = Command::new(program.as_ref(), std::env::vars_os().collect(), PROBE_TIMEOUT).args(args);
        let failure = match probe.run() {
            Ok(output) if output.timed_out => format!("no answer in {} s", PROBE_TIMEOUT.as_secs()),
            // The shell's statuses for a program that it can't start.
            Ok(output) if matches!(output.status, Some(126 | 127)) => output.stderr.trim().into(),
            Ok(output) => return matches!(output.status, Some(1 | 2)),
            Err(error) => error.to_string(),
        };
        warn(format!("status-probe {program} is ignored: {failure}"));
        false
    }
}

/// In order of their names. A folder that doesn't exist has none.
fn ldif_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = std::fs::read_dir(folder).and_then(|items| items.map(|item| Ok(item?.path())).collect());
    let mut files: Vec<PathBuf> = match listed {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            return Err(ErrorKind::Configuration.because(format!("can't read {}: {error}", folder.display())));
        }
        listed => listed.unwrap_or_default(),
    };
    let is_hidden =
        |file: &Path| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    files.retain(|file| file.extension().is_some_and(|ending| ending == "ldif") && !is_hidden(file));
    files.sort();
    Ok(files)
}
