//! A job template as the caller gave it, and the [`JobSpec`] that it stands for.

use std::collections::BTreeMap;

use drmaa_core::error::{Result, quoted};
use drmaa_core::job::options::values::number;
use drmaa_core::job::tasks::Tasks;
use drmaa_core::job::{JobSpec, Limit, MAX_TASKS, Mail, Piece, Text};
use drmaa_core::sys::host;
use serde::{Deserialize, Serialize};

use super::{MachineRequirements, check_size, invalid, slots};
use crate::values::{Attribute, Bytes, Extras, Moment};

const PLACEHOLDERS: [(&str, Piece); 3] = [
    ("$DRMAA2_HOME_DIR$", Piece::Home),
    ("$DRMAA2_WORKING_DIR$", Piece::WorkDir),
    ("$DRMAA2_INDEX$", Piece::Index),
];

/// `None` is the wall-clock limit, which the scheduler keeps.
const LIMITS: [(&str, Option<Limit>); 8] = [
    ("CORE_FILE_SIZE", Some(Limit::CoreFileKb)),
    ("CPU_TIME", Some(Limit::CpuSeconds)),
    ("DATA_SIZE", Some(Limit::DataKb)),
    ("FILE_SIZE", Some(Limit::FileKb)),
    ("OPEN_FILES", Some(Limit::OpenFiles)),
    ("STACK_SIZE", Some(Limit::StackKb)),
    ("VIRTUAL_MEMORY", Some(Limit::VirtualMemoryKb)),
    ("WALLCLOCK_TIME", None),
];

/// Sessions store this as JSON, so its field names are part of the stored format. A missing field is unset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobTemplate {
    pub command: Option<Bytes>,
    pub args: Vec<Bytes>,
    pub hold: bool,
    pub rerunnable: bool,
    pub environment: Vec<(Bytes, Bytes)>,
    pub working_directory: Option<Bytes>,
    pub category: Option<String>,
    pub email: Vec<String>,
    pub email_on_started: bool,
    pub email_on_terminated: bool,
    pub name: Option<Bytes>,
    pub input: Option<Bytes>,
    pub output: Option<Bytes>,
    pub error: Option<Bytes>,
    pub join_files: bool,
    pub reservation: Option<String>,
    pub queue: Option<String>,
    pub min_slots: Option<i64>,
    pub max_slots: Option<i64>,
    /// Higher starts sooner, and 0 is normal.
    pub priority: Option<i64>,
    pub needs: MachineRequirements,
    pub start: Option<Moment>,
    pub deadline: Option<Moment>,
    /// (source, destination)
    pub stage_in: Vec<(Bytes, Bytes)>,
    pub stage_out: Vec<(Bytes, Bytes)>,
    pub limits: BTreeMap<String, String>,
    pub account: Option<String>,
    pub extras: Extras,
}

impl JobTemplate {
    pub fn wants_email(&self) -> bool {
        !self.email.is_empty() || self.email_on_started || self.email_on_terminated
    }

    /// The indices that its attribute lists, in rising order.
    pub fn indices(&self) -> Result<Option<Vec<u32>>> {
        let Some(text) = Attribute::INDICES.value_in(&self.extras) else { return Ok(None) };
        let refuse = |why: &str| invalid(Attribute::INDICES.name, format!("{} {why}", quoted(text)));
        let tasks = Tasks::parse(text).filter(|_| !text.contains(['%', '[', ']']));
        let tasks = tasks.ok_or_else(|| refuse("is not a list such as 0,5,10-99:3"))?;
        let mut indices: Vec<_> = tasks.iter().take(MAX_TASKS as usize + 1).collect();
        if indices.len() as u64 > MAX_TASKS || indices.iter().any(|index| *index > i32::MAX as u32) {
            return Err(refuse(&format!("has over {MAX_TASKS} indices, or one above {}", i32::MAX)));
        }
        indices.sort_unstable();
        indices.dedup();
        Ok(Some(indices))
    }

    /// Everything but the choice of machines, which takes a look at the cluster.
    pub fn spec(&self) -> Result<JobSpec> {
        self.spec_at(host::now())
    }

    /// `now` is by the scheduler's clock.
    pub(crate) fn spec_at(&self, now: i64) -> Result<JobSpec> {
        check_size(self)?;
        let text = |bytes: &Bytes| Text::parse(&bytes.0, &PLACEHOLDERS);
        let given = |bytes: &Option<Bytes>| bytes.as_ref().filter(|bytes| !bytes.0.is_empty()).map(text);
        let word = |word: &Option<String>| word.clone().filter(|word| !word.is_empty());
        let copies = |field, files: &[(Bytes, Bytes)]| {
            if files.iter().any(|(from, to)| from.0.is_empty() || to.0.is_empty()) {
                return Err(invalid(field, "a path is empty"));
            }
            Ok(files.iter().map(|(from, to)| (text(from), text(to))).collect())
        };
        let extra = |attribute: Attribute| attribute.value_in(&self.extras);
        let placements = extra(Attribute::PLACEMENTS).unwrap_or_default().lines();
        let mut spec = JobSpec {
            command: given(&self.command).ok_or_else(|| invalid("remoteCommand", "it is not set"))?,
            args: self.args.iter().map(text).collect(),
            env: self.environment.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            working_dir: given(&self.working_directory),
            stdin: given(&self.input),
            stdout: given(&self.output),
            stderr: given(&self.error),
            join_streams: self.join_files,
            append: true,
            name: self.name.as_ref().filter(|name| !name.0.is_empty()).map(Into::into),
            category: word(&self.category),
            native: [Attribute::UGE_NATIVE, Attribute::NATIVE]
                .into_iter()
                .filter_map(extra)
                .map(Into::into)
                .collect(),
            placements: placements.filter(|line| !line.trim().is_empty()).map(Into::into).collect(),
            placement_seed: extra(Attribute::PLACEMENT_SEED)
                .map(|seed| whole_number(Attribute::PLACEMENT_SEED.name, seed))
                .transpose()?,
            hold: self.hold,
            rerunnable: Some(self.rerunnable),
            mail: Mail {
                to: self.email.clone(),
                on_start: self.email_on_started,
                on_end: self.email_on_terminated,
                blocked: false,
            },
            queue: word(&self.queue),
            account: word(&self.account),
            reservation: word(&self.reservation),
            slots: slots(self.min_slots, self.max_slots)?,
            memory_kb: self.needs.memory()?,
            nice: self.priority.map(nice).transpose()?,
            stage_in: copies("stageInFiles", &self.stage_in)?,
            stage_out: copies("stageOutFiles", &self.stage_out)?,
            ..JobSpec::default()
        };
        self.add_times(&mut spec, now)?;
        self.add_limits(&mut spec)?;
        Ok(spec)
    }

    fn add_times(&self, spec: &mut JobSpec, now: i64) -> Result<()> {
        spec.start_after = match self.start {
            Some(Moment::Never) => return Err(invalid("startTime", "a job can't start at INFINITE_TIME")),
            Some(Moment::At(time)) if time > now => Some(time),
            _ => None,
        };
        spec.deadline = match self.deadline {
            None | Some(Moment::Never) => None,
            Some(Moment::At(time)) if time > now => Some(time),
            _ => return Err(invalid("deadlineTime", "it has passed")),
        };
        Ok(())
    }

    fn add_limits(&self, spec: &mut JobSpec) -> Result<()> {
        for (key, value) in &self.limits {
            let bare = key.strip_prefix("DRMAA2_").unwrap_or(key);
            let (_, limit) = LIMITS.iter().find(|(name, _)| *name == bare).ok_or_else(|| {
                let known = LIMITS.map(|(name, _)| name).join(", ");
                invalid("resourceLimits", format!("{} is not one of {known}", quoted(key)))
            })?;
            let field = format!("resourceLimits: {key}");
            match (limit, whole_number(&field, value)?) {
                (Some(limit), value) => spec.limits.push((*limit, value)),
                // To sbatch, 0 would mean no limit.
                (None, 0) => return Err(invalid(&field, "it must be at least 1")),
                (None, seconds) => spec.time_limit = Some(seconds),
            }
        }
        Ok(())
    }
}

fn whole_number(field: &str, text: &str) -> Result<u64> {
    number(text.trim()).ok_or_else(|| invalid(field, format!("{} is not a whole number", quoted(text))))
}

fn nice(priority: i64) -> Result<i32> {
    let nice = priority.checked_neg().and_then(|nice| i32::try_from(nice).ok());
    nice.ok_or_else(|| invalid("priority", format!("{priority} is out of range")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template() -> JobTemplate {
        JobTemplate { command: Some("true".into()), ..JobTemplate::default() }
    }

    #[test]
    fn limits_go_by_either_name() {
        let limits =
            [("DRMAA2_WALLCLOCK_TIME", "90"), ("OPEN_FILES", " 64")].map(|(k, v)| (k.into(), v.into()));
        let spec = JobTemplate { limits: limits.into(), ..template() }.spec().unwrap();
        assert_eq!((spec.time_limit, spec.limits), (Some(90), vec![(Limit::OpenFiles, 64)]));
    }

    #[test]
    fn placements_are_lines_however_they_end() {
        let mut template = template();
        Attribute::PLACEMENTS.set_in(&mut template.extras, Some("-p a\r\n\r\n-p b -c 2\n"));
        assert_eq!(template.spec().unwrap().placements, ["-p a", "-p b -c 2"]);
    }

    #[test]
    fn any_bytes_survive_storing() {
        let template =
            JobTemplate { args: vec![Bytes(vec![0xff, b'"']), "é".into(), "".into()], ..template() };
        let json = serde_json::to_string(&template).unwrap();
        assert!(json.contains(r#""args":[[255,34],"é",""]"#), "{json}");
        assert_eq!(serde_json::from_str::<JobTemplate>(&json).unwrap(), template);
    }
}
