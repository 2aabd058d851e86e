//! Many tasks on one screen: their totals, why they wait or failed, and what they used.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use drmaa_core::job::{Cause, Memory, ResourceRequest, State, Status};
use serde::Serialize;
use serde_json::{Value, json};

use crate::table::{self, Table, Tone, WIDTH};
use crate::{ranges, report};

/// The columns for a group's tasks, and the lines for its reason.
const LIST_WIDTH: usize = 20;
const REASON_LINES: usize = 3;
/// The most lines for the list of failed tasks.
const FAILED_LINES: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Totals {
    pub tasks: usize,
    pub done: usize,
    pub failed: usize,
    pub running: usize,
    pub suspended: usize,
    pub queued: usize,
    pub held: usize,
}

impl Totals {
    pub fn of<'a>(statuses: impl IntoIterator<Item = &'a Status>) -> Self {
        let mut totals = Self::default();
        for status in statuses {
            totals.tasks += 1;
            *match status.state {
                State::Ended(outcome) if outcome.is_success() => &mut totals.done,
                State::Ended(_) => &mut totals.failed,
                State::Running | State::Completing => &mut totals.running,
                State::Suspended(_) => &mut totals.suspended,
                State::Queued => &mut totals.queued,
                State::Held(_) => &mut totals.held,
            } += 1;
        }
        totals
    }

    pub fn unfinished(&self) -> usize {
        self.tasks - self.done - self.failed
    }

    /// Such as `fit: 500 tasks: 488 done, 12 failed`.
    pub fn headline(&self, title: &str, noun: &str) -> String {
        let line = format!("{}: {}: {self}", table::shorten(title, 40), count(self.tasks, noun));
        table::wrap(&line, WIDTH).iter().map(|line| Tone::Heading.paint(line) + "\n").collect()
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let counts = [self.done, self.failed, self.running, self.suspended, self.queued, self.held];
        let named = counts.iter().zip(["done", "failed", "running", "suspended", "queued", "held"]);
        let parts: Vec<_> =
            named.filter(|(count, _)| **count > 0).map(|(count, word)| format!("{count} {word}")).collect();
        out.write_str(&if parts.is_empty() { "0 done".into() } else { parts.join(", ") })
    }
}

/// Such as `1 task` or `2 tasks`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn could_not_start(status: &Status) -> bool {
    status.outcome().is_some_and(|outcome| outcome.cause == Cause::LaunchFailure)
}

/// The positions of the tasks that are not done, in groups that have the same state and cause. Failures come first,
/// and then the larger groups.
fn groups(statuses: &[&Status]) -> Vec<Vec<usize>> {
    let mut groups = BTreeMap::<_, Vec<usize>>::new();
    for (position, status) in statuses.iter().enumerate().filter(|(_, status)| !status.is_success()) {
        // A failure's reason may name the task's own file or node.
        let cause = status.outcome().map_or_else(|| report::why(status), |outcome| outcome.to_string());
        groups.entry((status.state.to_string(), cause)).or_default().push(position);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| (!statuses[group[0]].has_ended(), Reverse(group.len()), group[0]));
    groups
}

/// A table of those groups in about `most_lines`. `list` names the tasks at some positions.
pub fn causes(
    statuses: &[&Status],
    title: &str,
    most_lines: usize,
    list: impl Fn(&[usize]) -> String,
) -> String {
    let (groups, mut lines) = (groups(statuses), 0);
    if groups.is_empty() {
        return String::new();
    }
    let widest =
        |width: &dyn Fn(&Vec<usize>) -> usize| groups.iter().map(width).max().unwrap_or(0).max(5) + 2;
    let lists = |group: &Vec<usize>| table::shorten(&list(group), LIST_WIDTH);
    let left = WIDTH
        - widest(&|group| statuses[group[0]].state.to_string().len())
        - widest(&|group| group.len().to_string().len())
        - widest(&|group| lists(group).len());
    let mut table = Table::new(&["STATE", "COUNT", title, "WHY"]).right_align(&[1]);
    for (shown, group) in groups.iter().enumerate() {
        if lines >= most_lines {
            let tasks: usize = groups[shown..].iter().map(Vec::len).sum();
            table.row([
                "...".into(),
                tasks.to_string(),
                String::new(),
                count(groups.len() - shown, "other cause"),
            ]);
            break;
        }
        let status = statuses[group[0]];
        let mut why = table::wrap(&report::why(status), left).into_iter().take(REASON_LINES);
        let state = report::tone(status.state).cell(status.state);
        table.row([state, group.len().into(), lists(group).into(), why.next().unwrap_or_default().into()]);
        lines += 1 + why.map(|line| table.row(["", "", "", &line])).count();
    }
    table.to_string()
}

/// The failures by cause, for JSON.
pub fn causes_json(statuses: &[&Status], list: impl Fn(&[usize]) -> String) -> Value {
    let describe = |group: &Vec<usize>| {
        let status = statuses[group[0]];
        let cause = status.outcome().filter(|outcome| !outcome.is_success())?.cause.word();
        Some(
            json!({ "cause": cause, "reason": report::why(status), "count": group.len(), "tasks": list(group) }),
        )
    };
    groups(statuses).iter().filter_map(describe).collect()
}

/// `--array` with these indices, continued over lines as a shell reads them. If it needs too many, the option takes
/// them from the command `status` of `name` instead.
pub fn failed_option(indices: &[u32], name: Option<&str>) -> String {
    if indices.is_empty() {
        return String::new();
    }
    let lines = table::wrap(&format!("Failed: --array {}", ranges::show(indices)), WIDTH - 1);
    match name.filter(|_| lines.len() > FAILED_LINES) {
        Some(name) => format!("Failed: --array $(drmaa status --failed --indices {name})\n"),
        None => lines.join("\\\n") + "\n",
    }
}

/// What the ended tasks used of one resource, and asked for.
#[derive(Serialize)]
struct Used {
    median: u64,
    most: u64,
    asked: Option<u64>,
}

/// Time in seconds and memory in bytes, with an entry for each amount that was asked for.
#[derive(Serialize)]
pub struct Usage {
    seconds: Vec<Used>,
    memory_bytes: Vec<Used>,
    /// The most memory that an ended task asked for, whether or not its use is known.
    #[serde(skip)]
    memory_asked: Option<u64>,
}

impl Usage {
    pub fn of<'a>(tasks: impl Iterator<Item = (&'a Status, Option<&'a ResourceRequest>)>) -> Self {
        let (mut times, mut sizes) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for (status, request) in tasks
            .filter(|(status, _)| status.has_ended() && status.started.is_some() && !could_not_start(status))
        {
            let megabytes = match request.and_then(|request| request.memory) {
                Some(Memory::PerMachine(size)) => Some(size).filter(|size| *size > 0),
                Some(Memory::PerCpu(size)) => status.cpus.map(|cpus| size.saturating_mul(cpus.into())),
                _ => None,
            };
            times
                .entry(request.and_then(|request| request.time_limit))
                .or_default()
                .extend(report::run_time(status, 0));
            // Slurm's figure is 0 for a task that ended before it was sampled.
            let memory = status.usage.memory.filter(|bytes| *bytes > 0);
            sizes.entry(megabytes.map(|size| size.saturating_mul(1 << 20))).or_default().extend(memory);
        }
        let summarise = |(asked, mut used): (Option<u64>, Vec<u64>)| {
            used.sort_unstable();
            Some(Used { most: *used.last()?, median: used[used.len() / 2], asked })
        };
        Self {
            memory_asked: sizes.keys().next_back().copied().flatten(),
            seconds: times.into_iter().filter_map(summarise).collect(),
            memory_bytes: sizes.into_iter().filter_map(summarise).collect(),
        }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let resources = [
            ("Time:  ", &self.seconds, report::duration as fn(u64) -> String),
            ("Memory:", &self.memory_bytes, size),
        ];
        for (title, entries, show) in resources {
            for used in &entries[entries.len().saturating_sub(2)..] {
                let asked = used.asked.map_or(String::new(), |asked| format!(", of {} asked", show(asked)));
                writeln!(out, "{title} median {}, at most {}{asked}", show(used.median), show(used.most))?;
            }
        }
        match self.memory_asked.filter(|_| self.memory_bytes.is_empty()) {
            Some(asked) => writeln!(out, "Memory: its use was not recorded; {} asked", size(asked)),
            None => Ok(()),
        }
    }
}

/// Bytes in the units of `--mem`.
fn size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{}K", bytes.div_ceil(1 << 10)),
        0x10_0000..0x4000_0000 => format!("{}M", bytes.div_ceil(1 << 20)),
        _ => format!("{:.1}G", bytes as f64 / f64::from(1 << 30)).replace(".0", ""),
    }
}

/// Names the first of these files' folders that doesn't exist.
pub fn missing_folder(files: impl IntoIterator<Item = PathBuf>) -> Option<String> {
    let is_missing = |file: &PathBuf| {
        file.is_absolute()
            && file.parent().is_some_and(|folder| folder.try_exists().is_ok_and(|exists| !exists))
    };
    let file = files.into_iter().find(is_missing)?;
    Some(format!("the output folder {} does not exist", file.parent()?.display()))
}

/// A sentence for people, within the screen's width.
pub fn note(text: &str) -> String {
    let mut characters = text.chars();
    let sentence: String =
        characters.next().iter().flat_map(|first| first.to_uppercase()).chain(characters).collect();
    table::wrap(&sentence, WIDTH).join("\n") + "\n"
}

#[cfg(test)]
mod tests {
    use drmaa_core::job::Outcome;

    use super::*;

    #[test]
    fn any_mix_of_tasks_fits_the_screen() {
        let mut random = fastrand::Rng::with_seed(3);
        let status = |_| Status {
            state: match random.u8(..4) {
                0 => State::Completing,
                1 => State::Ended(Outcome::aborted(Cause::ALL[random.usize(..8)])),
                _ => State::Ended(Outcome::exited(random.u8(..40))),
            },
            reason: Some("日本 word".repeat(random.usize(..40))),
            ..Status::default()
        };
        let statuses: Vec<_> = (0..3000).map(status).collect();
        let list =
            |positions: &[usize]| ranges::show(&positions.iter().map(|at| *at as u32).collect::<Vec<_>>());
        let text = causes(&statuses.iter().collect::<Vec<_>>(), "TASKS", 10, list);
        let text = anstream::adapter::strip_str(&text).to_string();
        assert!(text.lines().count() <= 14 && text.contains("other causes"), "{text}");
        assert!(text.lines().all(|line| unicode_width::UnicodeWidthStr::width(line) <= WIDTH), "{text}");
    }

    #[test]
    fn a_shell_reads_a_long_list_of_failures_as_one_word() {
        let indices: Vec<_> = (1..60).map(|number| number * number).collect();
        let text = failed_option(&indices, Some("7"));
        assert!(text.lines().count() > 1);
        assert_eq!(ranges::parse(&shlex::split(&text).unwrap()[2]).unwrap().indices, indices);
    }
}
