//! Paths that earlier releases made public, and that are not part of the documented API. They keep programs
//! compiling. Nothing new is added here.
#![allow(deprecated)]

/// Declares modules that only re-export.
macro_rules! deprecated_modules {
    ($(mod $name:ident { $($item:item)* })*) => {
        $(#[deprecated = "not part of the documented API"] pub mod $name { $($item)* })*
    };
}

pub mod top {
    deprecated_modules! {
        mod cli { pub use drmaa_cli::{ABORTED, FAILED, TIMED_OUT, TROUBLE, arguments, info, main, ranges, table, tile}; }
        mod error { pub use drmaa_core::error::*; }
        mod glue { pub use drmaa_cli::glue::*; }
        mod logging { pub use drmaa_core::logging::*; }
        mod spread { pub use drmaa_core::spread::*; }
        mod store { pub use drmaa2::{MachineRequirements as Needs, *}; }
        mod sys {
            pub mod executable {
                pub use drmaa_core::sys::executable::{
                    drmaa, is_program, is_this_program, library_path, on_path,
                };
            }
            pub mod file_lock { pub use drmaa_core::sys::file_lock::{Holder, lock, try_lock, unlock}; }
            pub mod groups { pub use drmaa_core::sys::groups::{all, name, primary}; }
            pub mod host {
                pub use drmaa_core::sys::host::{
                    RESOURCES, account, gid, home, hostname, niceness, now, soft_limits, uid, umask,
                    user_name, variable,
                };
            }
            pub mod process {
                pub use drmaa_core::sys::process::{
                    Child, Command, Environment, Output, detach, own_stderr, pointers, socket_pair,
                    wait_readable,
                };
            }
            pub mod signal { pub use drmaa_core::sys::signal::{name, number, spawn_thread, without_sigpipe}; }
            pub mod state_dir { pub use drmaa_core::sys::state_dir::{private, root}; }
            pub mod supervise {
                pub use drmaa_core::sys::supervise::{
                    Reaped, Signals, Start, Step, hide_standard_streams, kill, kill_group, peer_uid, reap,
                    resource, spawn_helper, take_charge, wait_for,
                };
            }
            pub mod sync { pub use drmaa_core::sys::sync::{Condvar, Guard, Mutex, NoFork, generation}; }
        }
        mod tile { pub use drmaa_cli::tiling::*; }
        mod wire { pub use drmaa_core::wire::*; }
    }
}

pub mod cluster {
    pub use drmaa_core::cluster::{
        AllocationUnit as Grain, Capacity as Ledger, Constraint, GresRequest, JobShape as Request, accounting,
    };
    pub use drmaa_core::hostlist;
}

pub mod backend {
    pub use drmaa_core::backend::{Notifier as Cue, dummy};
    pub use drmaa_core::job::{launch, options, script};
    pub use drmaa_registry::open;

    deprecated_modules! {
        mod slurm {
            pub use drmaa_core::hostlist;
            pub use drmaa_slurm::transport::{commands, sacct as accounting, squeue};
            pub use drmaa_slurm::{HELPER_ARGUMENT, Slurm, errors, helper_main, listing, record};
            pub use drmaa_slurm::{reservation, snapshot, trace};
            pub mod control { pub use drmaa_slurm::errors::{Complaint, complaints}; }
        }
    }

    #[deprecated = "not part of the documented API"]
    pub mod pool {
        pub use drmaa_pool::{HELPER_ARGUMENT, channel, protocol};
        pub use drmaa_registry::open;

        pub fn helper_main(args: &[std::ffi::OsString]) -> std::process::ExitCode {
            drmaa_pool::helper_main(args, &drmaa_slurm::SlurmProvider)
        }

        pub mod dispatcher {
            pub use drmaa_pool::dispatcher::journal;

            pub fn main(folder: &std::path::Path) -> std::io::Result<()> {
                drmaa_pool::dispatcher::main(folder, &drmaa_slurm::SlurmProvider)
            }
        }

        pub mod wishes {
            pub use std::ffi::OsString;

            pub use drmaa_core::job::dependency::{Condition, Dependency};
            pub use drmaa_pool::features::FeatureSets as Constraint;
            pub use drmaa_pool::request::{HONOURED, capabilities, exported, is_among};

            use drmaa_core::job::options::Options;
            use drmaa_core::job::{Array, JobSpec, ResourceRequest};
            use drmaa_pool::request;

            use super::work::{Resources, Terms};

            #[derive(Clone, Debug, Default, PartialEq, Eq)]
            pub struct Size {
                pub resources: Resources,
                pub gpu_type: Option<String>,
                pub has_other_gres: bool,
                pub least_nodes: u32,
                pub seconds: Option<u64>,
                request: ResourceRequest,
            }

            impl Size {
                pub fn of(options: &Options) -> crate::Result<Self> {
                    ResourceRequest::default().with(options).map(|request| Self {
                        resources: request::on_one_machine(&request),
                        gpu_type: request.gpus_on_one_node().and_then(|gpus| gpus.model),
                        has_other_gres: request.has_other_gres(),
                        least_nodes: request.min_nodes(),
                        seconds: request.time_limit,
                        request,
                    })
                }

                pub fn variables(&self, array: Option<&Array>) -> Vec<(String, OsString)> {
                    request::size_variables(&self.request, array)
                }
            }

            pub fn terms(options: &Options, queue: &str) -> crate::Result<Terms> {
                let spec = JobSpec { name: Some("".into()), options: options.clone(), ..JobSpec::default() };
                request::scheduling_params(&spec, queue)
            }
        }

        pub mod work {
            pub use drmaa_core::job::JobKey as Key;
            pub use drmaa_pool::work::{
                AllocationRequest as Order, Requirements as Needs, Scaling as Supply,
                SchedulingParams as Terms, WorkerSource as Source, *,
            };
        }
    }
}
