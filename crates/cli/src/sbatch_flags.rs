//! The options of `sbatch` that are flags of `run` and `retry`.

use std::ffi::OsString;

use clap::Args;
use drmaa_core::job::options::Options;

macro_rules! flags {
    ($($(#[$attribute:meta])* $field:ident: $value:literal;)*) => {
        #[derive(Args, Debug, Default)]
        #[command(next_help_heading = "Options with sbatch's meaning (--native takes any other)")]
        pub struct SbatchFlags {
            $($(#[$attribute])* #[arg(long, value_name = $value)] $field: Option<OsString>,)*
            /// Share no node with other jobs
            #[arg(long, value_name = "WHO", num_args = 0..=1, require_equals = true)]
            exclusive: Option<Option<OsString>>,
            /// Let it run again after a node fails or it is preempted
            #[arg(long, overrides_with = "no_requeue")]
            requeue: bool,
            /// Never run it again
            #[arg(long)]
            no_requeue: bool,
        }

        impl SbatchFlags {
            pub fn options(&self) -> Options {
                let mut options = Options::default();
                for (field, value) in [$((stringify!($field), &self.$field)),*] {
                    value.iter().for_each(|value| options.set(&field.replace('_', "-"), Some(value.clone())));
                }
                self.exclusive.iter().for_each(|who| options.set("exclusive", who.clone()));
                let switches = [("requeue", self.requeue), ("no-requeue", self.no_requeue)];
                switches.iter().filter(|(_, is_on)| *is_on).for_each(|(name, _)| options.set(name, None));
                options
            }
        }
    };
}

flags! {
    /// CPUs for each of the job's processes
    #[arg(short)]
    cpus_per_task: "N";
    /// Memory on each node, such as 2G
    mem: "SIZE";
    /// Memory for each CPU
    #[arg(conflicts_with = "mem")]
    mem_per_cpu: "SIZE";
    /// The time limit: minutes, M:S, H:M:S or D-H:M:S
    #[arg(short)]
    time: "TIME";
    /// The queue
    #[arg(short)]
    partition: "NAME";
    /// The account to charge
    #[arg(short = 'A')]
    account: "NAME";
    /// The quality of service
    qos: "NAME";
    /// How many nodes
    #[arg(short = 'N')]
    nodes: "N";
    /// How many processes, such as MPI ranks
    #[arg(short)]
    ntasks: "N";
    /// How many of those on each node
    ntasks_per_node: "N";
    /// GPUs for the job
    #[arg(short = 'G')]
    gpus: "[TYPE:]N";
    /// GPUs on each node
    gpus_per_node: "[TYPE:]N";
    /// GPUs for each process
    gpus_per_task: "[TYPE:]N";
    /// Generic resources on each node, such as gpu:2
    gres: "LIST";
    /// Features that the nodes must have
    #[arg(short = 'C')]
    constraint: "LIST";
    /// Nodes that it must use
    #[arg(short = 'w')]
    nodelist: "NODES";
    /// Nodes that it must not use
    #[arg(short = 'x')]
    exclude: "NODES";
    /// The reservation to run in
    reservation: "NAME";
    /// Jobs to wait for, such as afterok:1041
    #[arg(short)]
    dependency: "LIST";
    /// The earliest start, such as now+1hour
    #[arg(short)]
    begin: "TIME";
    /// The variables that it gets, such as ALL,N=3
    export: "LIST";
    /// When to send mail, such as END,FAIL
    mail_type: "EVENTS";
    /// Who gets it
    mail_user: "ADDRESS";
}
