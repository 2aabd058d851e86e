//! The tables behind keys and dependencies. They are made when first needed, and a library that doesn't know them
//! can share the session.

use drmaa_core::backend::SentSubmission;
use drmaa_core::job::JobId;
use rusqlite::{Connection, OptionalExtension, Result, Row};
use serde::{Deserialize, Serialize};

use super::rows::{from_json, has_table, to_json};

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS keys (
        key TEXT PRIMARY KEY,
        note TEXT NOT NULL,
        submission INTEGER,          -- NULL for a note with no jobs
        needs_release INTEGER NOT NULL
    ) STRICT;
    CREATE TABLE IF NOT EXISTS attempts (
        token INTEGER PRIMARY KEY,
        key TEXT NOT NULL,
        attempt TEXT NOT NULL        -- JSON
    ) STRICT;
    CREATE TABLE IF NOT EXISTS dependencies (
        parent TEXT,                 -- a job, a task or a whole array
        child INTEGER,               -- a submission
        PRIMARY KEY (parent, child)
    ) STRICT, WITHOUT ROWID;";

/// What is stored under a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// What was asked for, in the words of the key's user.
    pub note: String,
    pub submission: Option<i64>,
    /// Its jobs were submitted held only so that none could run before it was stored, and may be held still.
    pub needs_release: bool,
}

/// A submission that has been or is about to be sent, and is not stored yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub sent: SentSubmission,
    /// How many requests it may take. Their tokens count up from the first.
    pub requests: u64,
    pub note: String,
}

fn entry(row: &Row) -> Result<Entry> {
    Ok(Entry { note: row.get(0)?, submission: row.get(1)?, needs_release: row.get(2)? })
}

pub fn get(sql: &Connection, key: &str) -> Result<Option<Entry>> {
    if !has_table(sql, "keys")? {
        return Ok(None);
    }
    let mut statement =
        sql.prepare_cached("SELECT note, submission, needs_release FROM keys WHERE key = ?")?;
    statement.query_row([key], entry).optional()
}

/// Stores the entry unless the key has one, and gives that which it has now.
pub fn put_if_absent(sql: &Connection, key: &str, entry: Entry) -> Result<Entry> {
    if let Some(earlier) = get(sql, key)? {
        return Ok(earlier);
    }
    sql.execute_batch(TABLES)?;
    let values = (key, &entry.note, entry.submission, entry.needs_release);
    sql.execute("INSERT INTO keys VALUES (?, ?, ?, ?)", values)?;
    Ok(entry)
}

/// Frees the key if it still stands for that submission.
pub fn remove(sql: &Connection, key: &str, submission: i64) -> Result<()> {
    sql.execute("DELETE FROM keys WHERE key = ? AND submission = ?", (key, submission)).map(drop)
}

pub fn mark_released(sql: &Connection, key: &str) -> Result<()> {
    sql.execute("UPDATE keys SET needs_release = 0 WHERE key = ?", [key]).map(drop)
}

/// Notes an attempt, and gives the key's earlier ones.
pub fn add_attempt(sql: &Connection, key: &str, attempt: &Attempt) -> Result<Vec<Attempt>> {
    sql.execute_batch(TABLES)?;
    let mut statement = sql.prepare_cached("SELECT attempt FROM attempts WHERE key = ?")?;
    let earlier = statement.query_map([key], from_json)?.collect();
    let values = (attempt.sent.token.cast_signed(), key, to_json(attempt)?);
    sql.execute("INSERT INTO attempts VALUES (?, ?, ?)", values)?;
    earlier
}

pub fn remove_attempt(sql: &Connection, token: u64) -> Result<()> {
    sql.execute("DELETE FROM attempts WHERE token = ?", [token.cast_signed()]).map(drop)
}

/// The attempts whose key another has taken, or begins with `prefix`, each with whether it is the first kind.
pub fn attempts(sql: &Connection, prefix: &str) -> Result<Vec<(Attempt, bool)>> {
    if !has_table(sql, "keys")? {
        return Ok(Vec::new());
    }
    let query = "SELECT attempt, note NOT NULL FROM attempts LEFT JOIN keys USING (key)
                 WHERE note NOT NULL OR instr(key, ?) = 1";
    sql.prepare_cached(query)?.query_map([prefix], |row| Ok((from_json(row)?, row.get(1)?)))?.collect()
}

/// The keys that begin with `prefix`, with their entries. It may be asked for `only_unreleased` ones.
pub fn all(sql: &Connection, prefix: &str, only_unreleased: bool) -> Result<Vec<(String, Entry)>> {
    if !has_table(sql, "keys")? {
        return Ok(Vec::new());
    }
    let query = "SELECT note, submission, needs_release, key FROM keys
                 WHERE needs_release >= ? AND instr(key, ?) = 1 ORDER BY submission";
    let mut statement = sql.prepare_cached(query)?;
    statement.query_map((only_unreleased, prefix), |row| Ok((row.get(3)?, entry(row)?)))?.collect()
}

pub fn add_dependency(sql: &Connection, parent: &JobId, child: i64) -> Result<()> {
    let mut statement = sql.prepare_cached("INSERT OR IGNORE INTO dependencies VALUES (?, ?)")?;
    statement.execute((parent.to_string(), child)).map(drop)
}

/// The submissions that wait for any of these jobs or arrays.
pub fn children<'a>(sql: &Connection, parents: impl IntoIterator<Item = &'a JobId>) -> Result<Vec<i64>> {
    let mut children = Vec::new();
    if has_table(sql, "dependencies")? {
        let mut statement = sql.prepare_cached("SELECT child FROM dependencies WHERE parent = ?")?;
        for parent in parents {
            let found: Result<Vec<i64>> =
                statement.query_map([parent.to_string()], |row| row.get(0))?.collect();
            children.extend(found?);
        }
    }
    Ok(children)
}
