//! The command's own exit statuses.

/// The exit status when a job failed, is unknown or refused an action, and no status of its own says so.
pub const FAILED: u8 = 1;
/// The exit status when `wait --timeout` runs out, as from `timeout`.
pub const TIMED_OUT: u8 = 124;
/// The exit status when the command itself fails, as opposed to a job.
pub const TROUBLE: u8 = 125;
/// The exit status for a job that never ran, or was lost.
pub const ABORTED: u8 = 126;
