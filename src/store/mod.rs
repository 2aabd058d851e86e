//! Named sessions that outlive the process.
