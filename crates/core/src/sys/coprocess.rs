//! A program that runs for long beside the host, and is spoken to through its standard streams.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use super::process::{Child, Environment, socket_pair};

/// It has no terminal and none of the host's descriptors. It is not the host's child either, so the host's `wait`
/// never blocks on it.
pub struct Coprocess {
    /// The shell that started it, whose process group it is in.
    starter: Child,
}

pub struct Streams {
    pub input: UnixStream,
    pub output: UnixStream,
    pub errors: UnixStream,
}

impl Coprocess {
    /// Starts `argv[0]`, a path.
    pub fn start(argv: &[OsString], environment: &Environment) -> io::Result<(Self, Streams)> {
        let [input, output, errors] = [socket_pair()?, socket_pair()?, socket_pair()?];
        // A shell gives a background command /dev/null as its input.
        let shell = ["/bin/sh", "-c", r#"exec 3<&0; "$@" <&3 3<&- &"#, "sh"].map(OsString::from);
        let descriptors = [input.1.as_fd(), output.1.as_fd(), errors.1.as_fd()];
        let starter = Child::spawn_apart(&[&shell, argv].concat(), environment, &descriptors)?;
        starter.wait();
        Ok((Self { starter }, Streams { input: input.0, output: output.0, errors: errors.0 }))
    }

    /// Call it once its output has ended. A host that adopts orphans, as the first process of a container does, is its
    /// parent after all.
    pub fn reap(&self) {
        self.starter.reap_group();
    }

    /// Call it only while its output is still open. After that, its group's id may be another's.
    pub fn kill(&self) {
        self.starter.kill_group();
    }
}
