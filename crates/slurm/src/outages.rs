//! Logs one line when a controller stops answering, and one when it is back.

use std::collections::BTreeMap;
use std::time::Instant;

use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::logging;
use drmaa_core::sys::sync::Mutex;

/// When each outage was noticed, by cluster. The local cluster's name is empty.
#[derive(Default)]
pub struct OutageLog(Mutex<BTreeMap<String, Instant>>);

impl OutageLog {
    /// Notes a request's result, and passes it on.
    pub fn watch<T>(&self, cluster: Option<&str>, result: Result<T>) -> Result<T> {
        self.note(cluster, result.as_ref().err());
        result
    }

    /// Takes in how a request went. A refusal is an answer too.
    pub fn note(&self, cluster: Option<&str>, error: Option<&Error>) {
        let (name, mut outages) = (cluster.unwrap_or_default(), self.0.lock());
        let news = match error.map(|error| (error.kind, error)) {
            Some((ErrorKind::Communication, error)) if !outages.contains_key(name) => {
                outages.insert(name.into(), Instant::now());
                format!("can't be reached: {error}")
            }
            // The last two can also come without a request, as at a limit on processes.
            Some((ErrorKind::Communication | ErrorKind::TryLater | ErrorKind::InvalidValue, _)) => return,
            _ => match outages.remove(name) {
                Some(since) => format!("answers again after {} s", since.elapsed().as_secs()),
                None => return,
            },
        };
        drop(outages);
        // Another cluster is also out of reach when slurmdbd is.
        let what = cluster.map_or("the Slurm controller".into(), |name| format!("the cluster {name}"));
        logging::notice(format_args!("{what} {news}"));
    }
}
