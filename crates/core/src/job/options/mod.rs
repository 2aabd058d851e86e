//! Native specifications: a job's options as text, in the syntax of `sbatch`'s command line on every backend.

pub mod moment;
pub mod values;
mod words;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};

use crate::error::{ErrorKind, Result, quoted};

use words::Source;

pub use words::{is_among, is_known};

/// Options under their full long names, each at most once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Options(Vec<(String, Option<OsString>)>);

const MEMORY: [&str; 3] = ["mem", "mem-per-cpu", "mem-per-gpu"];

impl Options {
    /// Reads one native specification.
    pub fn parse(text: &str) -> Result<Self> {
        let mut options = Self::default();
        for (name, value) in words::split(text, Source::NativeSpecification)
            .map_err(|error| error.within("native specification"))?
        {
            options.set(&name, value.map(Into::into));
        }
        // sbatch refuses the two together. As in slurm-drmaa, the larger number wins, or else the first.
        let megabytes = |name| options.text(name).and_then(values::megabytes);
        if let (Some(per_node), Some(per_cpu)) = (megabytes("mem"), megabytes("mem-per-cpu")) {
            let is_per_cpu_first =
                options.iter().map(|(name, _)| name).find(|name| MEMORY[..2].contains(name))
                    == Some("mem-per-cpu");
            options.remove(if (per_cpu, is_per_cpu_first) > (per_node, false) {
                "mem"
            } else {
                "mem-per-cpu"
            });
        }
        Ok(options)
    }

    /// Reads what follows `#SBATCH` on a script's line. Unlike a native specification, it may have `--array`.
    pub fn parse_script_line(text: &str) -> Result<Self> {
        let mut options = Self::default();
        for (name, value) in words::split(text, Source::Script)? {
            options.set(&name, value.map(Into::into));
        }
        Ok(options)
    }

    /// A native specification that means these options. Values must be text.
    pub fn to_native(&self) -> Result<String> {
        let mut options = self.clone();
        // `1:30` is minutes and seconds here, and would be hours and minutes there.
        if let Some(time) =
            self.text("time").filter(|time| time.matches(':').count() == 1 && !time.contains('-'))
        {
            options.set("time", Some(format!("0:{time}").into()));
        }
        let words: Option<Vec<_>> =
            options.arguments().into_iter().map(|word| word.into_string().ok()).collect();
        words.and_then(|words| shlex::try_join(words.iter().map(String::as_str)).ok()).ok_or_else(|| {
            ErrorKind::InvalidValue.because("an option's value is not UTF-8 text, or holds a NUL byte")
        })
    }

    /// Adds options that beat these. A way of asking for memory replaces the other ways.
    pub fn overlay(&mut self, stronger: Self) {
        if MEMORY.iter().any(|name| stronger.has(name)) {
            self.0.retain(|(name, _)| !MEMORY.contains(&name.as_str()));
        }
        for (name, value) in stronger.0 {
            self.set(&name, value);
        }
    }

    pub fn set(&mut self, name: &str, value: Option<OsString>) {
        match name {
            "requeue" => self.remove("no-requeue"),
            "no-requeue" => self.remove("requeue"),
            _ => {}
        }
        self.remove(name);
        self.0.push((name.into(), value));
    }

    /// Refuses the options that [`Self::parse`] would never give, since [`Self::set`] takes any.
    pub(crate) fn check(&self) -> Result<()> {
        self.iter().try_for_each(|(name, _)| words::check_name(name))
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(other, _)| other != name);
    }

    pub fn has(&self, name: &str) -> bool {
        self.iter().any(|(other, _)| other == name)
    }

    pub fn value(&self, name: &str) -> Option<&OsStr> {
        self.iter().find(|(other, _)| *other == name)?.1
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.value(name)?.to_str()
    }

    /// An option's value as `parse` reads it, or an error that names both.
    pub fn read<T>(&self, name: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
        let Some(text) = self.value(name).map(OsStr::to_string_lossy) else { return Ok(None) };
        let invalid = || {
            ErrorKind::InvalidValue.because(format!("{} is not a valid value for --{name}", quoted(&text)))
        };
        parse(&text).map(Some).ok_or_else(invalid)
    }

    /// Whether `--export` lets a job have the submitter's value of a variable.
    pub fn exports(&self, name: &OsStr) -> bool {
        let mut assignments = self.exported().filter_map(|item| item.split_once('='));
        (self.exports_all() || self.exports_by_name(name)) && !assignments.any(|(set, _)| name == set)
    }

    pub fn exports_all(&self) -> bool {
        self.exported().any(|item| item.eq_ignore_ascii_case("ALL"))
    }

    pub fn exports_by_name(&self, name: &OsStr) -> bool {
        self.exported().any(|item| name == item)
    }

    fn exported(&self) -> impl Iterator<Item = &str> {
        self.text("export").unwrap_or("ALL").split(',')
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Option<&OsStr>)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_deref()))
    }

    /// One `--name` or `--name=value` for each.
    pub fn arguments(&self) -> Vec<OsString> {
        let argument = |(name, value): (&str, Option<&OsStr>)| {
            let value = value.map_or(Vec::new(), |value| [b"=", value.as_bytes()].concat());
            OsStr::from_bytes(&[b"--", name.as_bytes(), &value].concat()).into()
        };
        self.iter().map(argument).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::JobSpec;

    fn shown(options: Options) -> String {
        options.arguments().join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn spellings() {
        for (text, meaning) in [
            ("", ""),
            ("-pshort -N 1 --mem 2G", "--partition=short --nodes=1 --mem=2G"),
            ("-Hsp a --part=b", "--hold --oversubscribe --partition=b"),
            ("--comment='two words' -C old|new", "--comment=two words --constraint=old|new"),
            ("--comment=a=b\r\n--exclusive --nice=5", "--comment=a=b --exclusive --nice=5"),
            ("--comment '$(touch x)' -J -x", "--comment=$(touch x) --job-name=-x"),
            ("--share --job_name=a --time_limit=1:30", "--oversubscribe --job-name=a --time=1:30:00"),
            ("-t 48:00 --time-min=5:00", "--time=48:00:00 --time-min=5:00"),
            ("-t 1-2:30", "--time=1-2:30"),
            ("--gres=gres:gpu:1,gres/x:2", "--gres=gpu:1,x:2"),
            ("--mem=1G --mem-per-cpu=200", "--mem=1G"),
            ("--mem=100 --mem-per-cpu=200", "--mem-per-cpu=200"),
            ("--mem-per-cpu=5 --mem=5", "--mem-per-cpu=5"),
            ("--mem=5 --mem-per-cpu=5", "--mem=5"),
            ("--requeue --no-requeue -Q --parsable", "--no-requeue"),
            ("--comment=it's -J #1", "--comment=it's --job-name=#1"),
            ("--requeue=1 --share=Yes --exclusive=user", "--requeue --oversubscribe --exclusive=user"),
            ("--mem==+5 -N 2- -c 0 --comment==+", "--mem=5 --nodes=2 --comment==+"),
            ("-k y -s 1 -c 4 -c 00 -A +a=b", "--no-kill --oversubscribe --account=+a=b"),
            ("--site-option value --site-flag -c2", "--site-option=value --site-flag --cpus-per-task=2"),
        ] {
            assert_eq!(shown(Options::parse(text).unwrap()), meaning);
        }
    }

    #[test]
    fn refusals_name_the_cause() {
        for (text, cause) in [
            ("--comment='open", "quote"),
            ("-p", "--partition needs a value"),
            ("--hold=1", "--hold takes no value"),
            ("--share=no", "--oversubscribe takes no value"),
            ("--comment=it's late", "quote"),
            ("-V", "-V looks like Grid Engine's option"),
            ("-cwd", "-cwd looks like Grid Engine's option"),
            ("-q all.q -pe smp 4", "-pe looks like Grid Engine's option"),
            ("-W", "\"-W\", which is sbatch's --wait, can't"),
            ("-p a script.sh", "\"script.sh\" is not an option"),
            ("-n1 : -n2", "\":\" is not an option"),
            ("--wr=x", "--wrap"),
            ("--array=1-3", "bulk"),
            ("-Z", "-Z"),
            ("--", "\"--\" is not an option"),
            (&"-H ".repeat(30_000), "limit"),
        ] {
            let error = Options::parse(text).unwrap_err();
            assert!(error.kind == ErrorKind::InvalidValue && error.message.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_scripts_line_keeps_its_meaning_as_a_native_specification() {
        let options = Options::parse_script_line("-t 1:30 --comment=\"it's $x\" -H # and a remark").unwrap();
        let read_back = Options::parse(&options.to_native().unwrap()).unwrap();
        assert_eq!(shown(read_back), "--comment=it's $x --hold --time=0:1:30");
        assert_eq!(shown(Options::parse_script_line("-a 1-3").unwrap()), "--array=1-3");
    }

    #[test]
    fn later_sources_win() {
        let mut spec = JobSpec {
            name: Some("a".into()),
            time_limit: Some(90),
            memory_kb: Some(1025),
            ..JobSpec::default()
        };
        assert_eq!(shown(Options::of(&spec).unwrap()), "--job-name=a --time=0:1:30 --mem=2M");
        spec.native = vec!["-J b --mem=900 --mail-type=ALL".into(), "-t 5 --mem-per-cpu=1".into()];
        spec.mail.blocked = true;
        assert_eq!(shown(Options::of(&spec).unwrap()), "--job-name=b --time=5 --mem-per-cpu=1");
    }
}
