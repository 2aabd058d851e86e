//! What the helper makes of the site's Slurm installation.

use std::io::Read;
use std::net::{IpAddr, ToSocketAddrs, UdpSocket};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::sys::host;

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

impl Settings {
    fn plugstack(&self) -> PathBuf {
        self.file.with_file_name(self.plugstack.as_deref().unwrap_or("plugstack.conf".as_ref()))
    }

    /// The site's policy lives in `sbatch`'s plugins or in a wrapper around it, and libslurm would bypass it.
    pub fn needs_sbatch(&self, sbatch: &Path) -> Option<String> {
        let mut magic = [0; 4];
        let _ = std::fs::File::open(sbatch).and_then(|mut file| file.read_exact(&mut magic));
        if !self.cli_filters.is_empty() {
            Some(format!("the site has the cli_filter {}", self.cli_filters))
        } else if names_a_plugin(&self.plugstack(), 0) {
            Some(format!("{} names a SPANK plugin", self.plugstack().display()))
        } else {
            (&magic != b"\x7fELF").then(|| format!("{} is a wrapper script", sbatch.display()))
        }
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

    /// Changes when one of the files that the helper's answers depend on is edited or replaced.
    pub fn fingerprint(&self, sbatch: &Path) -> [Option<(u64, i64, i64)>; 3] {
        [&self.file, &self.plugstack(), sbatch]
            .map(|path| path.metadata().ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec())))
    }
}

/// Debian ships a `plugstack.conf` that only includes an empty directory. When in doubt, the answer is yes.
fn names_a_plugin(file: &Path, depth: u32) -> bool {
    let text = match std::fs::read_to_string(file) {
        Ok(text) => text,
        Err(error) => return error.kind() != std::io::ErrorKind::NotFound,
    };
    let has_plugin = |line: &str| match line
        .split('#')
        .next()
        .unwrap_or_default()
        .split_whitespace()
        .collect::<Vec<_>>()[..]
    {
        [] => false,
        ["include", pattern] if depth < 8 => glob::glob(&file.with_file_name(pattern).to_string_lossy())
            .map_or(true, |mut files| {
                files.any(|file| file.map_or(true, |file| names_a_plugin(&file, depth + 1)))
            }),
        _ => true,
    };
    text.lines().any(has_plugin)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spank_plugins_are_found_through_includes() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("plugstack.conf");
        assert!(!names_a_plugin(&file, 0));
        std::fs::write(&file, "# none\n\ninclude *.d\n").unwrap();
        assert!(!names_a_plugin(&file, 0));
        std::fs::write(folder.path().join("x.d"), "optional x11.so\n").unwrap();
        assert!(names_a_plugin(&file, 0));
    }
}
