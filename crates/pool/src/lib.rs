//! The `local` and `pilot` backends.
//!
//! ```text
//! client ──socket── dispatcher ──standard streams── worker ── jobs
//! client ──socket── proxy ──standard streams── dispatcher, in a batch job ──standard streams── worker ── jobs
//! ```
//!
//! The client, inside the host, turns a job into [`work`] and says where workers for it can come from. The
//! dispatcher keeps the queue, starts workers and matches jobs to them. A worker runs processes. Only the
//! client knows which backend this is.

mod background;
pub mod channel;
pub mod client;
mod client_connection;
mod clock;
pub mod dispatcher;
mod dispatcher_attempts;
pub mod dispatcher_job;
pub mod features;
mod inbox;
mod link;
mod local;
mod ownership;
pub mod pool_dir;
pub mod protocol;
pub mod provider;
mod proxy;
mod relay;
pub mod request;
mod socket;
pub mod work;
pub mod worker;

use std::ffi::OsString;
use std::process::ExitCode;

use provider::Provider;

pub use local::Local;
pub use protocol::HELPER_ARGUMENT;

/// The helper's `main`, given the arguments after [`HELPER_ARGUMENT`].
pub fn helper_main(args: &[OsString], provider: &'static dyn Provider) -> ExitCode {
    let done = match args {
        [role] if role == "pilot" => match worker::guard::main() {
            Ok(code) => return code,
            Err(error) => Err(error),
        },
        [role] if role == "worker" => worker::main(provider),
        [role, folder] if role == "dispatcher" => dispatcher::main(folder.as_ref(), provider),
        [role, folder, command] if role == "dispatcher-job" => dispatcher::main_in_job(
            folder.as_ref(),
            command.to_str().and_then(|it| it.parse().ok()),
            provider,
        ),
        [role, folder, pool] if role == "proxy" => proxy::main(folder.as_ref(), pool.as_ref(), provider),
        [role, id] if role == "relay" => relay::main(id),
        _ => Err(std::io::Error::other("this is a helper that only the library starts")),
    };
    if let Err(error) = &done {
        drmaa_core::logging::to_stderr(&format!("drmaa: {error}"));
    }
    ExitCode::from(u8::from(done.is_err()))
}
