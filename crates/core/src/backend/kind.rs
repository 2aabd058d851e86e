//! What is known of a backend before it is started.

use serde::Serialize;

/// A backend's name and nature. Other code goes by these fields, and never compares the name.
#[derive(Debug)]
pub struct BackendKind {
    /// As in a contact string.
    pub name: &'static str,
    pub capabilities: Capabilities,
    /// What a user should know before choosing it in this environment.
    pub warnings: fn() -> Vec<Warning>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// Jobs run on other machines, and the scheduler checks the queue that they name.
    pub runs_on_cluster: bool,
    pub has_reservations: bool,
    /// It takes a job's mail settings.
    pub has_mail: bool,
    /// It takes a job's account.
    pub has_accounts: bool,
    pub id_scope: IdScope,
}

/// Where a backend's job ids have their meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdScope {
    /// The jobs exist only while the backend is open in this process.
    Process,
    Machine,
    Cluster,
}

/// Something that works, but perhaps not as the user thinks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Warning {
    pub text: String,
    /// What to do about it.
    pub advice: String,
}

impl Capabilities {
    /// It runs jobs on this machine, and has no optional feature.
    pub const BASIC: Self = Self {
        runs_on_cluster: false,
        has_reservations: false,
        has_mail: false,
        has_accounts: false,
        id_scope: IdScope::Machine,
    };
}

impl Warning {
    pub fn new(text: impl ToString, advice: &str) -> Self {
        Self { text: text.to_string(), advice: advice.into() }
    }
}
