//! The output of `scontrol --details show nodes`.

use drmaa_core::cluster::{Condition, Machine};
use drmaa_core::error::Result;
use drmaa_core::gres::Gres;

use super::fields::{Fields, pairs};

/// These take the rest of their line, and may hold spaces and `=`.
const FREE_TEXT: [&str; 7] = ["OS", "Reason", "Comment", "Extra", "AvailableFeatures", "Gres", "GresUsed"];

/// Leaves each machine's queues empty: its own list can't tell a comma in a name from one between names.
pub fn parse(text: &str) -> Result<Vec<Machine>> {
    let mut records: Vec<Fields> = Vec::new();
    let mut follows_blank = true;
    for line in text.lines() {
        if std::mem::replace(&mut follows_blank, line.is_empty()) && line.starts_with("NodeName=") {
            records.push(Fields(pairs(line).collect()));
        } else if let Some((record, line)) = records.last_mut().zip(line.strip_prefix("   ")) {
            match line.split_once('=') {
                Some((key, value)) if FREE_TEXT.contains(&key) => record.0.push((key, value.trim_end())),
                // The further lines of a reason are indented more.
                _ if line.starts_with(' ') => {}
                _ => record.0.extend(pairs(line)),
            }
        }
    }
    records.iter().map(machine).collect()
}

fn machine(record: &Fields) -> Result<Machine> {
    let state = record.required("State", Some)?.to_ascii_lowercase();
    let cpus = record.required("CPUTot", |text| text.parse().ok())?;
    let amount = |key| record.number(key).map_or(0, u64::from);
    let at_least_one = |key| record.number(key).unwrap_or(1).max(1);
    let gres = |key| record.text(key).unwrap_or_default();
    let mut os = record.text("OS").into_iter().flat_map(|text| text.split(' ')).map(String::from);
    Ok(Machine {
        name: record.required("NodeName", Some)?.into(),
        condition: condition(&state),
        state,
        // Slurm adds ` [user@time]`.
        reason: record.text("Reason").map(|text| text.rsplit_once(" [").map_or(text, |(why, _)| why).into()),
        reservation: record.text("ReservationName").map(Into::into),
        queues: Vec::new(),
        features: record.list("AvailableFeatures"),
        sockets: at_least_one("Sockets"),
        cores_per_socket: at_least_one("CoresPerSocket"),
        threads_per_core: at_least_one("ThreadsPerCore"),
        cpus: record.number("CPUEfctv").unwrap_or(cpus).into(),
        used_cpus: amount("CPUAlloc"),
        memory_mb: amount("RealMemory"),
        system_memory_mb: amount("MemSpecLimit"),
        used_memory_mb: amount("AllocMem"),
        swap_mb: None,
        gres: Gres::parse(gres("Gres"), gres("GresUsed")).ok_or_else(|| record.unreadable("Gres"))?,
        load: record.text("CPULoad").and_then(|text| text.parse().ok()),
        architecture: record.text("Arch").map(Into::into),
        os: os.next(),
        os_release: os.next(),
    })
}

/// The flags count as much as the base state: a drained node reads `idle+drain`.
pub(crate) fn condition(state: &str) -> Condition {
    let has = |words: &[&str]| state.split('+').any(|word| words.contains(&word));
    // A node that is booting doesn't respond yet.
    let is_asleep = has(&["powered_down", "powering_down", "powering_up"]);
    if !has(&["idle", "mixed", "allocated"])
        || has(&["invalid_reg"])
        || has(&["not_responding"]) && !is_asleep
    {
        Condition::Down
    } else if has(&["drain", "fail"]) {
        Condition::Drained
    } else if has(&["maintenance", "reserved"]) {
        Condition::Reserved
    } else if is_asleep || has(&["reboot_issued"]) {
        Condition::Asleep
    } else if has(&["planned", "blocked"]) {
        Condition::Planned
    } else {
        Condition::Ready
    }
}
