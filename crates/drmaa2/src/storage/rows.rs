//! A job session's tables, and how a [`Job`] is written in them.

use std::io;
use std::sync::Arc;

use drmaa_core::job::{Actor, Cause, Ending, JobId, Outcome, State, Status, Usage};
use rusqlite::types::Type;
use rusqlite::{Connection, Error, OptionalExtension, Result, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::info::Job;

pub const TABLES: &str = "
    CREATE TABLE submissions (
        number INTEGER PRIMARY KEY,  -- the revision that added it
        array_id TEXT,               -- NULL for a single job
        template TEXT NOT NULL       -- JSON
    ) STRICT;
    CREATE INDEX arrays ON submissions (array_id) WHERE array_id IS NOT NULL;
    CREATE TABLE jobs (
        id TEXT PRIMARY KEY,
        submission INTEGER NOT NULL,
        revision INTEGER NOT NULL,   -- of its last change
        state TEXT NOT NULL,
        code INTEGER,                -- the exit status or the signal
        cause TEXT,
        native_state TEXT, reason TEXT, name TEXT, owner TEXT, queue TEXT, submit_host TEXT,
        hosts TEXT NOT NULL,         -- separated by spaces
        cpus INTEGER,
        submitted INTEGER, dispatched INTEGER, started INTEGER, ended INTEGER,
        restarts INTEGER NOT NULL,
        cpu_seconds REAL, memory INTEGER, virtual_memory INTEGER,
        terminating INTEGER NOT NULL
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX changes ON jobs (revision);
    CREATE TABLE reaped (revision INTEGER, id TEXT, PRIMARY KEY (revision, id)) STRICT, WITHOUT ROWID;";

/// Made when it is first needed. A library that doesn't know it can share the session, and leaves its rows
/// behind, so they go by the submission too.
const IDENTITIES: &str = "
    CREATE TABLE IF NOT EXISTS identities (
        id TEXT,
        submission INTEGER,
        identity TEXT NOT NULL,      -- JSON
        PRIMARY KEY (id, submission)
    ) STRICT, WITHOUT ROWID";

/// The most bytes in a template's JSON. The largest job that can run takes 6 MiB, with every byte escaped.
pub const MAX_TEMPLATE: u64 = 16 << 20;

const UNFINISHED: [(State, &str); 7] = [
    (State::Queued, "queued"),
    (State::Held(Actor::User), "held"),
    (State::Held(Actor::System), "system_held"),
    (State::Running, "running"),
    (State::Suspended(Actor::User), "suspended"),
    (State::Suspended(Actor::System), "system_suspended"),
    (State::Completing, "completing"),
];

pub fn has_table(sql: &Connection, name: &str) -> Result<bool> {
    sql.prepare_cached("SELECT 1 FROM sqlite_schema WHERE name = ?")?.exists([name])
}

pub fn put(sql: &Connection, job: &Job, submission: i64, revision: i64) -> Result<()> {
    let status = &job.status;
    let (state, code) = match status.outcome().map(|outcome| outcome.ending) {
        None => (UNFINISHED.iter().find(|(state, _)| *state == status.state).map(|(_, word)| *word), None),
        Some(_) if job.undetermined => (Some("undetermined"), None),
        Some(Ending::Aborted) => (Some("aborted"), None),
        Some(Ending::Exited(status)) => (Some("exited"), Some(status.into())),
        Some(Ending::Signalled { signal, core_dumped: false }) => (Some("signalled"), Some(signal)),
        Some(Ending::Signalled { signal, core_dumped: true }) => (Some("dumped_core"), Some(signal)),
    };
    let size = |bytes: Option<u64>| bytes.and_then(|bytes| i64::try_from(bytes).ok());
    let statement = "INSERT OR REPLACE INTO jobs VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)";
    sql.prepare_cached(statement)?.execute(params![
        job.id.to_string(),
        submission,
        revision,
        state,
        code,
        status.outcome().map(|outcome| outcome.cause.word()),
        status.native_state,
        status.reason,
        status.name,
        status.owner,
        status.queue,
        status.submit_host,
        status.hosts.join(" "),
        status.cpus,
        status.submitted,
        job.dispatched,
        status.started,
        status.ended,
        status.restarts,
        status.usage.cpu_seconds,
        size(status.usage.memory),
        size(status.usage.virtual_memory),
        job.terminating,
    ])?;
    if let Some(identity) = &status.identity {
        sql.prepare_cached(IDENTITIES)?.execute([])?;
        let mut statement = sql.prepare_cached("INSERT OR REPLACE INTO identities VALUES (?, ?, ?)")?;
        statement.execute((job.id.to_string(), submission, to_json(identity)?))?;
    }
    // A library that knows only version 1 would take such an id for damage.
    if job.id.reuse > 0 {
        sql.pragma_update(None, "user_version", 2)?;
    }
    Ok(())
}

pub fn put_submission(
    sql: &Connection,
    number: i64,
    array_id: Option<&str>,
    template: &impl Serialize,
) -> Result<()> {
    let mut statement = sql.prepare_cached("INSERT INTO submissions VALUES (?, ?, ?)")?;
    statement.execute((number, array_id, to_json(template)?)).map(drop)
}

/// Drops a job, and a single job's template with it. An array's stays when its tasks are gone.
pub fn reap(sql: &Connection, id: &JobId, submission: i64, revision: i64) -> Result<()> {
    let id = id.to_string();
    sql.prepare_cached("DELETE FROM jobs WHERE id = ?")?.execute([&id])?;
    if has_table(sql, "identities")? {
        sql.prepare_cached("DELETE FROM identities WHERE id = ?")?.execute([&id])?;
    }
    sql.prepare_cached("INSERT OR IGNORE INTO reaped VALUES (?, ?)")?.execute((revision, &id))?;
    sql.prepare_cached("DELETE FROM submissions WHERE number = ? AND array_id IS NULL")?
        .execute([submission])?;
    Ok(())
}

pub fn reaped_after(sql: &Connection, revision: i64) -> Result<Vec<JobId>> {
    sql.prepare_cached("SELECT id FROM reaped WHERE revision > ?")?.query_map([revision], id)?.collect()
}

pub fn forget_reaped_up_to(sql: &Connection, revision: i64) -> Result<()> {
    sql.execute("DELETE FROM reaped WHERE revision <= ?", [revision]).map(drop)
}

pub fn revision(sql: &Connection) -> Result<i64> {
    sql.prepare_cached("SELECT revision FROM session")?.query_row([], |row| row.get(0))
}

pub fn set_revision(sql: &Connection, revision: i64) -> Result<()> {
    sql.prepare_cached("UPDATE session SET revision = ?")?.execute([revision]).map(drop)
}

/// The latest submission that made an array with this id.
pub fn submission_of_array(sql: &Connection, array_id: &str) -> Result<Option<i64>> {
    let query = "SELECT number FROM submissions WHERE array_id = ? ORDER BY number DESC";
    sql.query_row(query, [array_id], |row| row.get(0)).optional()
}

pub fn template<T: DeserializeOwned>(sql: &Connection, submission: i64) -> Result<Option<T>> {
    sql.query_row("SELECT template FROM submissions WHERE number = ?", [submission], from_json).optional()
}

/// The jobs that changed after a revision, each with its submission.
pub fn changed_after(sql: &Connection, revision: i64) -> Result<Vec<(Job, i64)>> {
    let mut statement = sql.prepare_cached(if has_table(sql, "identities")? {
        "SELECT jobs.*, identity FROM jobs LEFT JOIN identities USING (id, submission) WHERE revision > ?"
    } else {
        "SELECT *, NULL FROM jobs WHERE revision > ?"
    })?;
    statement.query_map([revision], |row| Ok((job(row)?, row.get(1)?)))?.collect()
}

/// Columns go by position: looking up their names takes longer than all the rest.
fn job(row: &Row) -> Result<Job> {
    let size = |column| Ok::<_, Error>(row.get::<_, Option<i64>>(column)?.map(i64::unsigned_abs));
    let word = row.get_ref(3)?.as_str()?;
    let status = Status {
        state: match UNFINISHED.iter().find(|(_, known)| *known == word) {
            Some((state, _)) => *state,
            None => State::Ended(outcome(word, row)?),
        },
        native_state: row.get(6)?,
        reason: row.get(7)?,
        name: row.get(8)?,
        owner: row.get(9)?,
        queue: row.get(10)?,
        submit_host: row.get(11)?,
        hosts: row.get_ref(12)?.as_str()?.split_whitespace().map(Into::into).collect(),
        cpus: row.get(13)?,
        submitted: row.get(14)?,
        started: row.get(16)?,
        ended: row.get(17)?,
        restarts: row.get(18)?,
        usage: Usage { cpu_seconds: row.get(19)?, memory: size(20)?, virtual_memory: size(21)? },
        identity: match row.get_ref(23)?.as_str_or_null()? {
            Some(text) => serde_json::from_str(text).map_err(unreadable)?,
            None => None,
        },
    };
    Ok(Job {
        id: id(row)?,
        status: Arc::new(status),
        dispatched: row.get(15)?,
        undetermined: word == "undetermined",
        terminating: row.get(22)?,
    })
}

fn id(row: &Row) -> Result<JobId> {
    row.get_ref(0)?.as_str()?.parse().map_err(unreadable)
}

fn outcome(state: &str, row: &Row) -> Result<Outcome> {
    let ending = match state {
        "aborted" | "undetermined" => Ending::Aborted,
        "exited" => Ending::Exited(row.get(4)?),
        "signalled" => Ending::Signalled { signal: row.get(4)?, core_dumped: false },
        "dumped_core" => Ending::Signalled { signal: row.get(4)?, core_dumped: true },
        _ => return Err(unreadable(format!("{state:?} is not a state"))),
    };
    let word = row.get_ref(5)?.as_str()?;
    let known = Cause::ALL.into_iter().find(|cause| cause.word() == word);
    Ok(Outcome { ending, cause: known.ok_or_else(|| unreadable(format!("{word:?} is not a cause")))? })
}

/// Whether the template is within [`MAX_TEMPLATE`]. It reads no further than that.
pub fn can_hold(template: &impl Serialize) -> bool {
    struct Room(u64);
    impl io::Write for Room {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 = self.0.checked_sub(bytes.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    serde_json::to_writer(Room(MAX_TEMPLATE), template).is_ok()
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Error::ToSqlConversionFailure(error.into()))
}

/// Reads the JSON in a row's first column.
pub fn from_json<T: DeserializeOwned>(row: &Row) -> Result<T> {
    serde_json::from_str(row.get_ref(0)?.as_str()?).map_err(unreadable)
}

pub fn unreadable(why: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::FromSqlConversionFailure(0, Type::Text, why.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use drmaa_core::job::Identity;

    #[test]
    fn every_state_and_field_reads_back() {
        let sql = Connection::open_in_memory().unwrap();
        sql.execute_batch(TABLES).unwrap();
        let endings = [Ending::Aborted, Ending::Exited(255)]
            .into_iter()
            .chain([false, true].map(|core_dumped| Ending::Signalled { signal: 11, core_dumped }));
        let ended =
            endings.flat_map(|ending| Cause::ALL.map(|cause| State::Ended(Outcome { ending, cause })));
        for (revision, state) in (1..).zip(UNFINISHED.map(|(state, _)| state).into_iter().chain(ended)) {
            let text = |text: &str| Some(text.into());
            let status = Status {
                state,
                native_state: text("a"),
                reason: text("b"),
                name: text("c"),
                owner: text("d"),
                queue: text("e"),
                submit_host: text("f"),
                hosts: vec!["g".into(), "h".into()],
                cpus: Some(1),
                submitted: Some(2),
                started: Some(4),
                ended: Some(5),
                restarts: 6,
                usage: Usage { cpu_seconds: Some(7.5), memory: Some(8), virtual_memory: Some(9) },
                identity: Some(Arc::new(Identity::new(Some(11), None, Some(2)).with_tag(Some(u64::MAX)))),
            };
            let job = Job {
                dispatched: Some(3),
                terminating: true,
                ..Job::new(JobId::new(1).with_task(Some(2)), Arc::new(status))
            };
            put(&sql, &job, 10, revision).unwrap();
            assert_eq!(changed_after(&sql, revision - 1).unwrap(), [(job, 10)]);
        }
    }

    #[test]
    fn an_identity_is_of_one_submission_and_goes_with_its_job() {
        let sql = Connection::open_in_memory().unwrap();
        sql.execute_batch(TABLES).unwrap();
        let identity = Identity::new(None, None, None).with_tag(Some(1));
        let status = Status { identity: Some(Arc::new(identity)), ..Status::default() };
        let later = Job::new(JobId::new(1), Arc::default());
        put(&sql, &Job::new(JobId::new(1), Arc::new(status)), 1, 1).unwrap();
        put(&sql, &later, 2, 2).unwrap();
        assert_eq!(changed_after(&sql, 0).unwrap(), [(later, 2)]);
        reap(&sql, &JobId::new(1), 2, 3).unwrap();
        assert!(!sql.prepare("SELECT 1 FROM identities").unwrap().exists([]).unwrap());
    }
}
