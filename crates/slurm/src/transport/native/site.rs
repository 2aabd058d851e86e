//! What the helper makes of the site's Slurm installation.

use std::net::{IpAddr, ToSocketAddrs, UdpSocket};
use std::path::{Path, PathBuf};

use drmaa_core::sys::host;

use crate::transport::wrapper::{Stamp, is_wrapper, stamp};

/// How deep files may include each other.
const MAX_DEPTH: u32 = 8;

/// The client-side settings in `slurm.conf`.
pub struct Settings {
    pub file: PathBuf,
    pub cli_filters: String,
    pub plugstack: Option<PathBuf>,
    pub propagate: String,
    pub propagate_except: String,
    pub mpi_parameters: String,
    pub controller: String,
}

/// Whether the site has rules that only `sbatch` applies.
#[derive(Default)]
pub struct Policy {
    /// Why the helper must not submit.
    pub needs_sbatch: Option<String>,
    /// The files and folders that this was read from.
    pub stamps: Vec<(PathBuf, Stamp)>,
}

impl Settings {
    /// Plugins and wrappers run in `sbatch`, and libslurm would bypass them. What can't be shown to be absent counts
    /// as there.
    pub fn policy(&self, sbatch: &Path) -> Policy {
        let mut policy = Policy::default();
        policy.watch(sbatch);
        let plugstack = self.plugstack.clone().unwrap_or(self.file.with_file_name("plugstack.conf"));
        policy.needs_sbatch = if self.file.starts_with("/proc") || !self.file.is_absolute() {
            Some("this host gets its configuration from the controller, which may add plugins".into())
        } else if !policy.watch_includes(&self.file, 0) {
            Some(format!("not all that {} includes can be watched for changes", self.file.display()))
        } else if !self.cli_filters.is_empty() {
            Some(format!("the site has the cli_filter {}", self.cli_filters))
        } else if !plugstack.is_absolute() || policy.names_a_plugin(&plugstack, 0) {
            Some(format!("{} names a SPANK plugin, or can't be read", plugstack.display()))
        } else {
            is_wrapper(sbatch).then(|| format!("{} is a wrapper", sbatch.display()))
        };
        policy
    }

    pub fn propagated_limits(&self) -> Vec<String> {
        let lists = |list: &str, name: &str| {
            list.to_uppercase()
                .split([',', ' '])
                .any(|item| item == "ALL" || item.trim_start_matches("RLIMIT_") == name)
        };
        let is_propagated = |name: &&str| match (self.propagate_except.as_str(), self.propagate.as_str()) {
            ("", "") => true,
            ("", list) => lists(list, name),
            (except, _) => !lists(except, name),
        };
        host::soft_limits().into_iter().map(|(name, _)| name).filter(is_propagated).map(Into::into).collect()
    }

    /// Our address on the way to the controller. Connecting a UDP socket sends nothing.
    pub fn address_towards_controller(&self) -> Option<IpAddr> {
        let controller = (self.controller.as_str(), 6817)
            .to_socket_addrs()
            .ok()?
            .min_by_key(|address| address.is_ipv6())?;
        let socket = UdpSocket::bind(if controller.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
        socket.connect(controller).ok()?;
        Some(socket.local_addr().ok()?.ip())
    }
}

impl Policy {
    fn watch(&mut self, path: &Path) {
        self.stamps.push((path.into(), stamp(path)));
    }

    /// The words of each line of a file that is watched from now on.
    fn read(&mut self, file: &Path) -> std::io::Result<Vec<Vec<String>>> {
        self.watch(file);
        let words = |line: &str| {
            line.split('#').next().unwrap_or_default().split_whitespace().map(Into::into).collect()
        };
        Ok(String::from_utf8_lossy(&std::fs::read(file)?).lines().map(words).collect())
    }

    /// The files that an `include` line in `file` stands for. Their folder is watched for new ones.
    fn included(&mut self, file: &Path, pattern: &str) -> Option<Vec<PathBuf>> {
        let pattern = file.parent()?.join(pattern);
        let (folder, name) = (pattern.parent()?, pattern.file_name()?.to_str()?);
        if pattern.to_str()?.contains('%') || folder.to_str()?.contains(['*', '?', '[']) {
            return None;
        } else if !name.contains(['*', '?', '[']) {
            return Some(vec![pattern]);
        }
        self.watch(folder);
        // glob says nothing of a folder that it can't read.
        folder
            .read_dir()
            .map_or_else(|error| error.kind() == std::io::ErrorKind::NotFound, |_| true)
            .then_some(())?;
        glob::glob(pattern.to_str()?).ok()?.map(Result::ok).collect()
    }

    /// Tells whether `slurm.conf` and all that it includes could be read.
    fn watch_includes(&mut self, file: &Path, depth: u32) -> bool {
        let Ok(lines) = self.read(file) else { return false };
        lines.iter().all(|words| match &words[..] {
            [keyword, pattern, ..] if keyword.eq_ignore_ascii_case("include") => {
                let files = self.included(file, pattern).filter(|_| depth < MAX_DEPTH);
                files.is_some_and(|files| files.iter().all(|file| self.watch_includes(file, depth + 1)))
            }
            _ => true,
        })
    }

    /// Debian ships a `plugstack.conf` that only includes an empty directory. When in doubt, the answer is yes.
    fn names_a_plugin(&mut self, file: &Path, depth: u32) -> bool {
        let lines = match self.read(file) {
            Ok(lines) => lines,
            Err(error) => return error.kind() != std::io::ErrorKind::NotFound,
        };
        lines.iter().any(|words| match &words[..] {
            [] => false,
            [keyword, pattern] if keyword == "include" && depth < MAX_DEPTH => self
                .included(file, pattern)
                .is_none_or(|files| files.iter().any(|file| self.names_a_plugin(file, depth + 1))),
            _ => true,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spank_plugins_are_found_through_includes() {
        let folder = tempfile::tempdir().unwrap();
        let (file, mut policy) = (folder.path().join("plugstack.conf"), Policy::default());
        assert!(!policy.names_a_plugin(&file, 0));
        std::fs::write(&file, "# none\n\ninclude *.d\n").unwrap();
        assert!(!policy.names_a_plugin(&file, 0));
        assert!(policy.stamps.iter().any(|(path, _)| path == folder.path()));
        std::fs::write(folder.path().join("x.d"), "optional x11.so\n").unwrap();
        assert!(policy.names_a_plugin(&file, 0));
    }

    #[test]
    fn included_configuration_is_watched() {
        let folder = tempfile::tempdir().unwrap();
        let (file, more, mut policy) =
            (folder.path().join("slurm.conf"), folder.path().join("more"), Policy::default());
        std::fs::write(&file, "ClusterName=a\nInclude more # policy\n").unwrap();
        std::fs::write(&more, "MinJobAge=2\n").unwrap();
        assert!(policy.watch_includes(&file, 0));
        assert!(policy.stamps.iter().any(|(path, _)| *path == more));
        std::fs::write(&more, "include %c.conf\n").unwrap();
        assert!(!policy.watch_includes(&file, 0));
    }
}
