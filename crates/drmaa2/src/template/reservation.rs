//! A reservation template as the caller gave it, and the [`Request`] that it stands for.

use drmaa_core::config::Category;
use drmaa_core::error::{Result, quoted};
use drmaa_core::job::options::Options;
use drmaa_core::reservation::Request;
use drmaa_registry::Session;
use serde::{Deserialize, Serialize};

use super::{MachineRequirements, check_size, invalid, slots};
use crate::storage::catalog;
use crate::values::{Attribute, Extras, Moment};

/// Slurm keeps times in 32 bits.
const LAST_MOMENT: i64 = u32::MAX as i64 - 2;
/// The users are one argument of `scontrol`, and Linux passes none longer than 128 KiB.
const MAX_USERS_BYTES: usize = 131_000;

/// Sessions store this as JSON, so its field names are part of the stored format. A missing field is unset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReservationTemplate {
    pub name: Option<String>,
    pub start: Option<Moment>,
    pub end: Option<Moment>,
    /// In seconds.
    pub duration: Option<i64>,
    pub min_slots: Option<i64>,
    pub max_slots: Option<i64>,
    pub category: Option<String>,
    pub users: Vec<String>,
    pub needs: MachineRequirements,
    pub extras: Extras,
}

impl ReservationTemplate {
    /// The earliest start, the latest start, and the length.
    fn window(&self, now: i64) -> Result<(i64, i64, i64)> {
        let time = |field, moment| match moment {
            None => Ok(None),
            Some(Moment::Now) => Ok(Some(now)),
            Some(Moment::At(time @ 0..=LAST_MOMENT)) => Ok(Some(time)),
            Some(_) => Err(invalid(field, "it is out of range")),
        };
        if self.duration.is_some_and(|seconds| !(1..=LAST_MOMENT - now).contains(&seconds)) {
            return Err(invalid("duration", "it is out of range"));
        }
        let start = time("startTime", self.start)?.map(|start| start.max(now));
        let (earliest, latest, seconds) = match (start, time("endTime", self.end)?, self.duration) {
            (Some(start), Some(end), None) => (start, start, end - start),
            (Some(start), Some(end), Some(seconds)) => (start, end - seconds, seconds),
            (Some(start), None, Some(seconds)) => (start, start, seconds),
            (None, Some(end), Some(seconds)) => (now.max(end - seconds), end - seconds, seconds),
            (None, None, Some(seconds)) => (now, LAST_MOMENT - seconds, seconds),
            _ => return Err(invalid("duration", "a reservation needs one, or both startTime and endTime")),
        };
        if seconds < 1 || latest < earliest {
            return Err(invalid("endTime", "it leaves too little time after the start"));
        }
        Ok((earliest, latest, seconds))
    }

    pub(crate) fn request(&self, session: &Session) -> Result<Request> {
        check_size(self)?;
        let (backend, account) = (session.backend(), session.backend().account()?);
        let (earliest_start, latest_start, seconds) = self.window(backend.now())?;
        let name = self.name.clone().filter(|name| !name.is_empty()).unwrap_or_else(catalog::unique_name);
        // A comma would separate two names in a job's request.
        if name.len() > 200 || name.contains(|c: char| c.is_control() || c == ',') {
            return Err(invalid(
                "reservationName",
                "it takes 200 bytes, without commas or control characters",
            ));
        }
        if self.users.iter().map(|user| user.len() + 1).sum::<usize>() > MAX_USERS_BYTES {
            return Err(invalid(
                "usersACL",
                format!("the names are over the limit of {MAX_USERS_BYTES} bytes"),
            ));
        }
        // Slurm gives the same error for an unknown user as for a caller who may not reserve.
        for user in &self.users {
            if user.starts_with(['-', '+'])
                || user.parse::<u32>().is_err() && backend.groups_of(user)?.is_empty()
            {
                return Err(invalid("usersACL", format!("there is no user {}", quoted(user))));
            }
        }
        let mut machines = Vec::new();
        if self.needs.picks_machines() || self.needs.memory_kb.is_some() {
            let cluster = session.backend().machines()?;
            let mut allowed = self.needs.select(&cluster)?;
            if allowed.len() < cluster.machines.len() {
                allowed.sort_by_key(|machine| (!machine.is_available(), machine.used_cpus));
                let cores = allowed.iter().map(|machine| machine.sockets * machine.cores_per_socket);
                machines = allowed.iter().map(|machine| machine.name.clone()).zip(cores).collect();
            }
        }
        Ok(Request {
            name,
            earliest_start,
            latest_start,
            seconds,
            cores: slots(self.min_slots, self.max_slots)?.unwrap_or(1),
            machines,
            users: if self.users.is_empty() { vec![account.name] } else { self.users.clone() },
            native: [self.category_settings(session)?, self.native_settings()?].concat(),
        })
    }

    /// What a category says about where its jobs run.
    fn category_settings(&self, session: &Session) -> Result<Vec<(String, String)>> {
        let Some(name) = self.category.as_deref().filter(|name| !name.is_empty()) else {
            return Ok(Vec::new());
        };
        let options = match session.config()?.category(Some(name))? {
            Some(Category::Options(options)) => Options::parse(options)?,
            _ => return Err(invalid("jobCategory", "a reservation can't be spread over alternatives")),
        };
        let keys = [("partition", "PartitionName"), ("constraint", "Features"), ("licenses", "Licenses")];
        Ok(keys
            .iter()
            .filter_map(|(option, key)| Some((key.to_string(), options.text(option)?.into())))
            .collect())
    }

    fn native_settings(&self) -> Result<Vec<(String, String)>> {
        let mut settings = Vec::new();
        for attribute in [Attribute::UGE_RESERVATION_NATIVE, Attribute::RESERVATION_NATIVE] {
            let text = attribute.value_in(&self.extras).unwrap_or_default();
            for word in shlex::split(text).ok_or_else(|| invalid(attribute.name, "a quote is not closed"))? {
                let setting = word
                    .split_once('=')
                    .filter(|(key, _)| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphabetic()));
                let (key, value) = setting
                    .ok_or_else(|| invalid(attribute.name, format!("{} is not Key=Value", quoted(&word))))?;
                settings.push((key.into(), value.into()));
            }
        }
        Ok(settings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_combine_as_the_standard_says() {
        let window = |start: Option<i64>, end: Option<i64>, duration| {
            let (start, end) = (start.map(Moment::At), end.map(Moment::At));
            ReservationTemplate { start, end, duration, ..ReservationTemplate::default() }.window(50).ok()
        };
        assert_eq!(window(Some(100), Some(400), None), Some((100, 100, 300)));
        assert_eq!(window(Some(10), Some(400), None), Some((50, 50, 350)));
        assert_eq!(window(None, None, Some(60)), Some((50, LAST_MOMENT - 60, 60)));
        assert_eq!(window(Some(100), None, Some(60)), Some((100, 100, 60)));
        assert_eq!(window(None, Some(400), Some(60)), Some((340, 340, 60)));
        assert_eq!(window(Some(100), Some(400), Some(60)), Some((100, 340, 60)));
        assert_eq!(window(Some(100), Some(400), Some(300)), Some((100, 100, 300)));
        for (start, end, duration) in [
            (None, None, None),
            (Some(100), None, None),
            (None, Some(400), None),
            (Some(100), Some(400), Some(301)),
            (Some(400), Some(100), None),
            (None, Some(100), Some(60)),
            (None, None, Some(0)),
            (None, None, Some(i64::MAX)),
            (Some(i64::MAX), None, Some(1)),
        ] {
            assert_eq!(window(start, end, duration), None, "{start:?} {end:?} {duration:?}");
        }
    }
}
