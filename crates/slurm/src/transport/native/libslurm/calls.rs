// The calls into one release of libslurm. `c` holds that release's bindings.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::net::SocketAddr;

use drmaa_core::sys::{host, process};
use libloading::os::unix::Library;

use self::c::since;
use crate::record::Record;
use crate::transport::native::libslurm::LibSlurm;
use crate::transport::native::protocol::{Description, Field};
use crate::transport::native::site::Settings;

const NO_VAL: u32 = 0xffff_fffe;
const SHOW_ALL: u16 = 0x01;
const SHOW_LOCAL: u16 = 0x10;

/// A struct of pointers to these functions.
macro_rules! functions {
    ($table:ident { $($name:ident: fn($($argument:ty),*) $(-> $result:ty)?,)* }) => {
        struct $table { $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)* }

        impl $table {
            fn find(library: &Library) -> Result<Self, libloading::Error> {
                // SAFETY: these are the signatures in this release.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* }) }
            }
        }
    };
}

type JobKey = since!(2605 { c::slurm_step_id_t } else { u32 });

functions!(Functions {
    slurm_init: fn(*const c_char),
    slurm_strerror: fn(c_int) -> *const c_char,
    slurm_job_state_string: fn(u32) -> *const c_char,
    slurm_init_job_desc_msg: fn(*mut c::job_desc_msg_t),
    slurm_submit_batch_job: fn(*mut c::job_desc_msg_t, *mut *mut c::submit_response_msg_t) -> c_int,
    slurm_free_submit_response_response_msg: fn(*mut c::submit_response_msg_t),
    slurm_load_job_user: fn(*mut *mut c::job_info_msg_t, u32, u16) -> c_int,
    slurm_load_job: fn(*mut *mut c::job_info_msg_t, JobKey, u16) -> c_int,
    slurm_free_job_info_msg: fn(*mut c::job_info_msg_t),
    slurm_kill_job2: fn(*const c_char, u16, u16, *const c_char) -> c_int,
});

since!(2405 {
    functions!(BulkFunctions {
        slurm_kill_jobs: fn(*mut c::kill_jobs_msg_t, *mut *mut c::kill_jobs_resp_msg_t) -> c_int,
        slurm_free_kill_jobs_response_msg: fn(*mut c::kill_jobs_resp_msg_t),
    });
});

struct Loaded {
    library: Library,
    call: Functions,
    reason_string: unsafe extern "C" fn(c_int) -> *const c_char,
    user_names: parking_lot::Mutex<BTreeMap<u32, String>>,
}

/// # Safety
/// `library` is a libslurm of this release.
pub unsafe fn start(library: Library) -> Result<Box<dyn LibSlurm>, libloading::Error> {
    let reason_string = since!(2405 { "slurm_job_state_reason_string" } else { "slurm_job_reason_string" });
    let call = Functions::find(&library)?;
    // SAFETY: the caller's promise.
    unsafe {
        let reason_string = *library.get(reason_string.as_bytes())?;
        library.get::<*const c::slurm_conf_t>(b"slurm_conf".as_slice())?;
        (call.slurm_init)(std::ptr::null());
        Ok(Box::new(Loaded { library, call, reason_string, user_names: Default::default() }))
    }
}

/// # Safety
/// `string` is NULL or a C string.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if string.is_null() { String::new() } else { unsafe { CStr::from_ptr(string) }.to_string_lossy().into() }
}

/// # Safety
/// `start` is NULL or points to `count` items that outlive `'a`.
unsafe fn items<'a, T>(start: *const T, count: u32) -> &'a [T] {
    // SAFETY: the caller's promise.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, count as usize) } }
}

impl Loaded {
    fn words(&self, code: c_int) -> String {
        // SAFETY: it gives a static string for any code.
        unsafe { text((self.call.slurm_strerror)(code)) }
    }

    fn check(&self, result: c_int) -> Result<(), String> {
        let errno = std::io::Error::last_os_error().raw_os_error().unwrap_or(0);
        let code = if result > 0 { result } else { errno };
        if result == 0 { Ok(()) } else { Err(self.words(code)) }
    }

    fn load_jobs(
        &self,
        load: impl FnOnce(*mut *mut c::job_info_msg_t) -> c_int,
    ) -> Result<Vec<Record>, String> {
        let mut response = std::ptr::null_mut();
        self.check(load(&mut response))?;
        let owner = |uid| self.user_names.lock().entry(uid).or_insert_with(|| host::user_name(uid)).clone();
        // SAFETY: the response is copied before it is freed.
        unsafe {
            let jobs = response.as_ref().ok_or("Unexpected message received")?;
            let records = items(jobs.job_array, jobs.record_count)
                .iter()
                .map(|job| self.record(job, owner(job.user_id)))
                .collect();
            (self.call.slurm_free_job_info_msg)(response);
            Ok(records)
        }
    }

    /// # Safety
    /// `job` is as libslurm made it.
    unsafe fn record(&self, job: &c::slurm_job_info_t, owner: String) -> Record {
        let moment = |time: c::time_t| (time > 0).then_some(time);
        // SAFETY: its strings are NULL or valid, and the two functions give static strings.
        unsafe {
            let reason = if job.state_desc.is_null() {
                (self.reason_string)(job.state_reason as c_int)
            } else {
                job.state_desc
            };
            Record {
                number: if job.array_job_id == 0 { job.job_id } else { job.array_job_id }.into(),
                raw_number: job.job_id.into(),
                tasks: if job.array_task_id == NO_VAL {
                    text(job.array_task_str)
                } else {
                    job.array_task_id.to_string()
                },
                cluster: String::new(),
                state: text((self.call.slurm_job_state_string)(job.job_state)),
                wait_status: job.exit_code,
                reason: text(reason),
                is_held: job.priority == 0,
                restarts: job.restart_cnt.into(),
                submitted: moment(job.submit_time),
                started: moment(job.start_time),
                ended: moment(job.end_time),
                nodes: text(job.nodes),
                cpus: job.num_cpus,
                partition: text(job.partition),
                owner,
                submit_host: text(job.alloc_node),
                name: text(job.name),
                uid: Some(job.user_id),
                session: Some(job.alloc_sid),
                preempted: moment(job.preempt_time),
            }
        }
    }
}

impl LibSlurm for Loaded {
    fn settings(&self) -> Settings {
        // SAFETY: `start` found the symbol, and slurm_init filled it in.
        unsafe {
            let conf = &**self
                .library
                .get::<*const c::slurm_conf_t>(b"slurm_conf".as_slice())
                .expect("checked by start");
            Settings {
                file: text(conf.slurm_conf).into(),
                cli_filters: text(conf.cli_filter_plugins),
                plugstack: (!conf.plugstack.is_null()).then(|| text(conf.plugstack).into()),
                propagate: text(conf.propagate_rlimits),
                propagate_except: text(conf.propagate_rlimits_except),
                mpi_parameters: text(conf.mpi_params),
                controller: items(conf.control_addr, conf.control_cnt)
                    .first()
                    .map(|host| text(*host))
                    .unwrap_or_default(),
            }
        }
    }

    fn submit(&self, job: &Description, callback: Option<SocketAddr>) -> Result<u64, String> {
        // SAFETY: all zeroes is a valid C struct, which libslurm then gives its defaults.
        let mut desc = unsafe {
            let mut desc = std::mem::zeroed();
            (self.call.slurm_init_job_desc_msg)(&mut desc);
            desc
        };
        fill(&mut desc, job);
        let mut environment = process::pointers(&job.environment);
        (desc.environment, desc.env_size) = (environment.as_mut_ptr(), job.environment.len() as u32);
        let host = callback.and_then(|address| CString::new(address.ip().to_string()).ok());
        if let Some((address, host)) = callback.zip(host.as_ref()) {
            (desc.resp_host, desc.other_port) = (host.as_ptr().cast_mut(), address.port());
        }
        let mut response = std::ptr::null_mut();
        // SAFETY: all that `desc` points to outlives the call, and the response is read before it is freed.
        unsafe {
            self.check((self.call.slurm_submit_batch_job)(&mut desc, &mut response))?;
            let accepted = response.as_ref().ok_or("Unexpected message received")?;
            let number = since!(2511 { accepted.step_id.job_id } else { accepted.job_id });
            (self.call.slurm_free_submit_response_response_msg)(response);
            Ok(number.into())
        }
    }

    fn jobs_of(&self, uid: u32) -> Result<Vec<Record>, String> {
        // SAFETY: `response` is a place for a pointer.
        self.load_jobs(|response| unsafe {
            (self.call.slurm_load_job_user)(response, uid, SHOW_ALL | SHOW_LOCAL)
        })
    }

    fn job(&self, number: u32) -> Result<Vec<Record>, String> {
        let key = since!(2605 {
            JobKey { sluid: 0, job_id: number, step_het_comp: NO_VAL, step_id: NO_VAL }
        } else {
            number
        });
        // SAFETY: `response` is a place for a pointer.
        self.load_jobs(|response| unsafe { (self.call.slurm_load_job)(response, key, SHOW_ALL | SHOW_LOCAL) })
    }

    fn kill(&self, target: &str) -> Result<(), String> {
        let target = CString::new(target).map_err(|error| error.to_string())?;
        // SAFETY: the string outlives the call.
        self.check(unsafe {
            (self.call.slurm_kill_job2)(target.as_ptr(), libc::SIGKILL as u16, 0, std::ptr::null())
        })
    }

    since!(2405 {
        fn kill_all(&self, targets: &[String]) -> Option<Vec<crate::errors::Complaint>> {
            let bulk = BulkFunctions::find(&self.library).ok()?;
            let names: Vec<_> = targets.iter().filter_map(|target| CString::new(target.as_str()).ok()).collect();
            let mut pointers = process::pointers(&names);
            let mut response = std::ptr::null_mut();
            // SAFETY: the request outlives the call, and the response is copied before it is freed.
            unsafe {
                let mut request: c::kill_jobs_msg_t = std::mem::zeroed();
                (request.jobs_array, request.jobs_cnt) = (pointers.as_mut_ptr(), names.len() as u32);
                // These two values mean any state and any user.
                (request.signal, request.state, request.user_id) = (libc::SIGKILL as u16, c::JOB_END, 99);
                if let Err(why) = self.check((bulk.slurm_kill_jobs)(&mut request, &mut response)) {
                    return Some(targets.iter().map(|target| (target.clone(), why.clone())).collect());
                }
                let Some(answers) = response.as_ref() else { return Some(Vec::new()) };
                let failed =
                    items(answers.job_responses, answers.jobs_cnt).iter().filter(|answer| answer.error_code != 0);
                let complaint = |answer: &c::kill_jobs_resp_job_t| {
                    let id = answer.id.as_ref()?;
                    let task =
                        if id.array_task_id == NO_VAL { String::new() } else { format!("_{}", id.array_task_id) };
                    Some((format!("{}{task}", id.step_id.job_id), self.words(answer.error_code as c_int)))
                };
                let complaints = failed.filter_map(complaint).collect();
                (bulk.slurm_free_kill_jobs_response_msg)(response);
                Some(complaints)
            }
        }
    });
}

/// Copies a job into libslurm's struct, which then points into it.
fn fill(desc: &mut c::job_desc_msg_t, job: &Description) {
    for (field, value) in &job.texts {
        *match field {
            Field::Account => &mut desc.account,
            Field::Array => &mut desc.array_inx,
            Field::Comment => &mut desc.comment,
            Field::Dependency => &mut desc.dependency,
            Field::ExcludedNodes => &mut desc.exc_nodes,
            Field::Features => &mut desc.features,
            Field::Licenses => &mut desc.licenses,
            Field::MailUser => &mut desc.mail_user,
            Field::Name => &mut desc.name,
            Field::Partition => &mut desc.partition,
            Field::Qos => &mut desc.qos,
            Field::Reservation => &mut desc.reservation,
            Field::Script => &mut desc.script,
            Field::Stderr => &mut desc.std_err,
            Field::Stdin => &mut desc.std_in,
            Field::Stdout => &mut desc.std_out,
            Field::SubmitLine => &mut desc.submit_line,
            Field::TresPerNode => &mut desc.tres_per_node,
            Field::TresPerTask => &mut desc.tres_per_task,
            Field::Wckey => &mut desc.wckey,
            Field::WorkDir => &mut desc.work_dir,
        } = value.as_ptr().cast_mut();
    }
    fn set<T>(field: &mut T, value: Option<T>) {
        if let Some(value) = value {
            *field = value;
        }
    }
    (desc.user_id, desc.group_id, desc.alloc_sid) = (host::uid(), host::gid(), job.session);
    (desc.contiguous, desc.task_dist) = (0, c::SLURM_DIST_UNKNOWN);
    (desc.mail_type, desc.min_cpus) = (job.mail_type, job.min_cpus);
    // libslurm's default is "no", which would override the site's. sbatch leaves it unset.
    since!(2411 { desc.oom_kill_step = NO_VAL as u16; });
    set(&mut desc.priority, job.hold.then_some(0));
    set(&mut desc.requeue, job.requeue.map(Into::into));
    set(
        &mut desc.open_mode,
        job.append.map(|append| if append { c::OPEN_MODE_APPEND } else { c::OPEN_MODE_TRUNCATE } as u8),
    );
    set(
        &mut desc.shared,
        job.shares_nodes.map(|shares| if shares { c::JOB_SHARED_OK } else { c::JOB_SHARED_NONE } as u16),
    );
    set(&mut desc.nice, job.nice.map(|nice| c::NICE_OFFSET + nice));
    set(&mut desc.begin_time, job.begin);
    set(&mut desc.deadline, job.deadline);
    set(&mut desc.time_limit, job.minutes);
    set(&mut desc.time_min, job.min_minutes);
    set(&mut desc.min_nodes, job.nodes);
    set(&mut desc.max_nodes, job.nodes);
    set(&mut desc.num_tasks, job.tasks);
    set(&mut desc.cpus_per_task, job.cpus_per_task);
    set(&mut desc.pn_min_cpus, job.cpus_per_task);
    set(
        &mut desc.pn_min_memory,
        job.megabytes_per_node.or(job.megabytes_per_cpu.map(|size| size | c::WRAPPED_MEM_PER_CPU)),
    );
    desc.bitflags |= u64::from(
        job.tasks.map_or(0, |_| c::WRAPPED_JOB_NTASKS_SET)
            | job.cpus_per_task.map_or(0, |_| c::WRAPPED_JOB_CPUS_SET),
    );
}
