//! Writes a whole job as options, for a scheduler that takes them as text.

use super::JobSpec;
use super::options::Options;
use crate::error::{ErrorKind, Result};
use crate::hostlist;

impl Options {
    /// A job's fields and native specification as options. It leaves out the fields for the array, the streams
    /// and the working directory.
    pub fn of(spec: &JobSpec) -> Result<Self> {
        let native = spec.native_options()?;
        if native.has("array") {
            return Err(
                ErrorKind::InvalidValue.because("--array belongs in the job's own native specification")
            );
        }
        let mut options = of_fields(spec, spec.cpus_and_gpus(&native));
        options.overlay(native.into_owned());
        if spec.mail.blocked {
            options.remove("mail-type");
            options.remove("mail-user");
        }
        Ok(options)
    }
}

fn of_fields(spec: &JobSpec, (cpus_per_task, gpus): (Option<u32>, Option<u32>)) -> Options {
    let mut options = Options::default();
    options.set("job-name", Some(spec.name_or_default()));
    let mail = &spec.mail;
    let events = [("BEGIN", mail.on_start), ("END", mail.on_end), ("FAIL", mail.on_end)];
    let events: Vec<_> = events.into_iter().filter_map(|(event, wanted)| wanted.then_some(event)).collect();
    let sends_mail = !mail.to.is_empty() && !events.is_empty();
    let valued = [
        ("time", spec.time_limit.map(|s| format!("{}:{}:{}", s / 3600, s / 60 % 60, s % 60))),
        // "uts" is Slurm's prefix for seconds since the epoch, which no time zone can shift.
        ("begin", spec.start_after.map(|time| format!("uts{time}"))),
        ("deadline", spec.deadline.map(|time| format!("uts{time}"))),
        ("mail-user", (!mail.to.is_empty()).then(|| mail.to.join(","))),
        ("mail-type", sends_mail.then(|| events.join(","))),
        ("open-mode", spec.append.then(|| "append".into())),
        ("partition", spec.queue.clone()),
        ("account", spec.account.clone()),
        ("reservation", spec.reservation.clone()),
        ("ntasks", spec.slots.map(|slots| slots.to_string())),
        ("cpus-per-task", cpus_per_task.map(|cpus| cpus.to_string())),
        ("gpus-per-node", gpus.map(|gpus| gpus.to_string())),
        ("dependency", spec.dependency.as_ref().map(ToString::to_string)),
        (
            "kill-on-invalid-dep",
            spec.dependency.as_ref().map(|all| if all.is_patient { "no" } else { "yes" }.into()),
        ),
        ("mem", spec.memory_mb().map(|megabytes| format!("{megabytes}M"))),
        ("nice", spec.nice.map(|nice| nice.to_string())),
        ("exclude", (!spec.excluded_hosts.is_empty()).then(|| hostlist::fold(&spec.excluded_hosts))),
    ];
    for (name, value) in valued {
        if let Some(value) = value {
            options.set(name, Some(value.into()));
        }
    }
    if spec.hold {
        options.set("hold", None);
    }
    if let Some(rerunnable) = spec.rerunnable {
        options.set(if rerunnable { "requeue" } else { "no-requeue" }, None);
    }
    options
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::ResourceRequest;
    use crate::job::dependency::Dependency;

    #[test]
    fn options_replace_a_field_however_they_ask_for_the_same_thing() {
        for native in ["--gres=gpu:2 --cpus-per-gpu=4", "--gpus=2 -c8", "--gpus-per-task=2 --cpus-per-gpu=4"]
        {
            let text = JobSpec { native: vec![native.into()], ..JobSpec::default() };
            let both = JobSpec { gpus: Some(1), cpus_per_task: Some(3), ..text.clone() };
            assert_eq!((both.resources(), Options::of(&both)), (text.resources(), Options::of(&text)));
        }
    }

    #[test]
    fn an_option_that_is_refused_as_text_is_refused_when_it_is_set_directly() {
        for name in ["array", "wrap", "test-only", "wra", "", "array=1-3"] {
            let mut spec = JobSpec::new("true", [""; 0]);
            spec.options.set(name, None);
            assert_eq!(
                spec.check().map_err(|error| error.kind),
                Err(crate::error::ErrorKind::InvalidValue),
                "{name}"
            );
        }
    }

    #[test]
    fn the_options_say_the_same_as_the_typed_request() {
        let fields = JobSpec {
            slots: Some(2),
            cpus_per_task: Some(3),
            gpus: Some(1),
            memory_kb: Some(5000),
            time_limit: Some(90_061),
            dependency: Dependency::parse("after:4+2?afterok:5_1:6?aftercorr:7?afternotok:8?9?singleton"),
            ..JobSpec::default()
        };
        for native in [
            "",
            "-c8 --mem-per-cpu=1G -t0 -dafterok:1,afterany:2",
            "-n1 --gpus-per-node=a100:2 --kill-on-invalid-dep=no",
        ] {
            let spec = JobSpec { native: vec![native.into()], ..fields.clone() };
            let as_text = JobSpec { options: Options::of(&spec).unwrap(), ..JobSpec::default() };
            assert_ne!(spec.resources().unwrap(), ResourceRequest::default());
            assert_eq!(spec.resources(), as_text.resources());
            assert_eq!(spec.dependencies(), as_text.dependencies());
        }
    }
}
