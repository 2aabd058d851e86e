//! A model Slurm: its jobs and what happens to them as time passes. It keeps the truth about each beside the records.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use drmaa_core::job::Usage;

use crate::identity;
use crate::record::Record;
use crate::transport::sacct::Account;

pub const ME: u32 = 1000;
pub const CLUSTERS: [&str; 2] = ["east", "west"];
const FEDERATED: u64 = 1 << 26;

/// How one simulated site differs from the others.
#[derive(Debug)]
pub struct Settings {
    pub has_accounting: bool,
    pub has_private_jobs: bool,
    pub is_federation: bool,
    pub uses_squeue: bool,
    /// Numbers come round again after this many.
    pub numbers: u64,
    pub min_job_age: f64,
}

/// A submission as it reaches the controller.
#[derive(Clone, Debug)]
pub struct Request {
    pub uid: u32,
    pub session: u32,
    pub tag: Option<u64>,
    /// 0 for a plain job.
    pub tasks: u32,
}

/// The truth about one job or task.
#[derive(Clone, Debug)]
pub struct Job {
    pub request: Request,
    /// Counts the submissions, so that it is the same for the tasks of an array.
    pub submission: usize,
    pub created: f64,
    pub number: u64,
    pub task: Option<u32>,
    /// Slurm's word. Once it has ended it stays.
    pub state: &'static str,
    pub exit: u32,
    pub restarts: u32,
    /// It went without a record of its end: dropped while it waited, or lost with the controller's state.
    pub vanished: bool,
    pub is_listed: bool,
    /// `None` while it shares its array's record.
    pub raw_number: Option<u64>,
    submitted: i64,
    pub started: Option<i64>,
    ended: Option<i64>,
    /// Its session id and time of submission on the sibling, once that has taken it.
    on_sibling: Option<(u32, i64)>,
    /// When it next starts, ends or is purged.
    due: f64,
}

impl Job {
    pub fn is_alive(&self) -> bool {
        !self.vanished && matches!(self.state, "PENDING" | "RUNNING")
    }
}

pub struct Cluster {
    pub settings: Settings,
    pub random: fastrand::Rng,
    pub now: f64,
    /// What the controller's clock and the client's showed at the start. Both are stepped now and then.
    pub epochs: [i64; 2],
    pub jobs: Vec<Job>,
    /// The positions of those that a controller has.
    pub listed: Vec<usize>,
    pub next_number: u64,
    submissions: usize,
    stamps: BTreeSet<(u64, i64)>,
    /// Requests that are on their way, and when they arrive.
    pub in_flight: Vec<(f64, Request)>,
    /// Rows for slurmdbd, and when it gets them. It takes them in order.
    pub backlog: VecDeque<(f64, usize, Account)>,
    /// Its rows, by number, job, cluster and run.
    pub rows: BTreeMap<(u64, usize, String, u32), Account>,
    /// Until when the controller, the sibling and slurmdbd don't answer.
    pub down_until: [f64; 3],
    /// No outage, late answer or loss of state begins.
    pub is_calm: bool,
    pub state_lost_at: f64,
    pub counts: BTreeMap<&'static str, u64>,
}

impl Cluster {
    pub fn new(mut random: fastrand::Rng) -> Self {
        let has_accounting = random.u8(..4) > 0;
        let settings = Settings {
            has_accounting,
            has_private_jobs: random.u8(..4) == 0,
            is_federation: has_accounting && random.u8(..4) == 0,
            uses_squeue: random.bool(),
            numbers: [30, 60, 200, 5000][random.usize(..4)],
            min_job_age: [20.0, 60.0, 300.0][random.usize(..3)],
        };
        let epochs = [1_800_000_000, 1_800_000_000 + random.i64(-200..200) * random.i64(0..=1)];
        let (jobs, listed, in_flight, backlog, rows, counts) = Default::default();
        Self {
            settings,
            random,
            now: 0.0,
            epochs,
            jobs,
            listed,
            next_number: 1,
            submissions: 0,
            stamps: BTreeSet::new(),
            in_flight,
            backlog,
            rows,
            down_until: [0.0; 3],
            is_calm: false,
            state_lost_at: -1.0,
            counts,
        }
    }

    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    pub fn clock(&self) -> i64 {
        self.epochs[0] + self.now as i64
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.random.f64() < probability
    }

    /// Mostly short, sometimes up to `longest`.
    pub fn delay(&mut self, longest: f64) -> f64 {
        longest * self.random.f64().powi(4)
    }

    /// The next number that no record has as its own.
    fn free_number(&mut self) -> Option<u64> {
        let base = if self.settings.is_federation { FEDERATED } else { 0 };
        (0..self.settings.numbers).find_map(|_| {
            let number = base + self.next_number;
            self.next_number = self.next_number % self.settings.numbers + 1;
            let is_used =
                |index: &usize| self.jobs[*index].raw_number.unwrap_or(self.jobs[*index].number) == number;
            (!self.listed.iter().any(is_used)).then_some(number)
        })
    }

    /// A time of submission. Accounting goes by that and the number, so no two jobs have the same pair.
    fn stamp(&mut self, number: u64, time: i64) -> i64 {
        (time..).find(|time| self.stamps.insert((number, *time))).unwrap()
    }

    /// `None` if the table is full.
    pub fn accept(&mut self, request: Request) -> Option<u64> {
        let number = self
            .free_number()
            .filter(|_| (self.listed.len() as u64) < self.settings.numbers.min(120) * 2 / 3)?;
        if self.rows.range((number, 0, String::new(), 0)..).next().is_some_and(|(key, _)| key.0 == number) {
            self.count("numbers used again");
        }
        self.submissions += 1;
        let submitted = self.stamp(number, self.clock());
        for task in if request.tasks == 0 { vec![None] } else { (1..=request.tasks).map(Some).collect() } {
            self.listed.push(self.jobs.len());
            let due = self.now + self.delay(200.0);
            self.jobs.push(Job {
                request: request.clone(),
                submission: self.submissions,
                created: self.now,
                number,
                task,
                state: "PENDING",
                exit: 0,
                restarts: 0,
                vanished: false,
                is_listed: true,
                raw_number: task.is_none().then_some(number),
                submitted,
                started: None,
                ended: None,
                on_sibling: None,
                due,
            });
        }
        Some(number)
    }

    pub fn advance(&mut self, mut seconds: f64) {
        while seconds > 0.0 {
            let step = seconds.min(2.0);
            (self.now, seconds) = (self.now + step, seconds - step);
            self.disturb(step);
            if self.now >= self.down_until[0] {
                self.schedule(step);
            }
            while self.now >= self.down_until[2]
                && self.backlog.front().is_some_and(|(due, ..)| *due <= self.now)
            {
                let (_, index, row) = self.backlog.pop_front().unwrap();
                // Accounting doesn't count restarts.
                let key = (row.record.number, index, row.record.cluster.clone(), row.record.restarts);
                self.rows.insert(
                    key,
                    Account { record: Record { restarts: 0, session: None, ..row.record }, ..row },
                );
            }
        }
    }

    fn disturb(&mut self, step: f64) {
        for daemon in 0..3 {
            if !self.is_calm && self.chance(step / 500.0) {
                self.down_until[daemon] = self.now + self.delay(400.0);
                self.count("outages");
            }
        }
        if !self.is_calm && self.chance(step / 1000.0) {
            self.epochs[self.random.usize(..2)] += self.random.i64(-5000..5000);
            self.count("clock steps");
        }
        if !self.is_calm && self.chance(step / 3000.0) {
            for index in std::mem::take(&mut self.listed) {
                let job = &mut self.jobs[index];
                (job.vanished, job.is_listed) = (job.is_alive(), false);
            }
            (self.next_number, self.down_until[0], self.state_lost_at) = (1, self.now + 5.0, self.now);
            self.count("losses of state");
        }
    }

    fn schedule(&mut self, step: f64) {
        for (_, request) in self.in_flight.extract_if(.., |(due, _)| *due <= self.now).collect::<Vec<_>>() {
            self.accept(request);
        }
        // Without accounting, a requeued job looks the same as another with its number from the same shell.
        let shells = if self.settings.has_accounting { 3 } else { 1 << 29 };
        // Other people's jobs, and the user's own from a few shells and from other programs.
        if self.chance(step / 12.0) {
            let (uid, tag) =
                ([ME, ME, 1001][self.random.usize(..3)], self.random.bool().then(|| self.random.u64(..)));
            let session = if tag.is_some() {
                self.random.u32(100..30_000)
            } else {
                self.random.u32(30_000..30_000 + shells)
            };
            let tasks = self.array_size();
            self.accept(Request { uid, session, tag, tasks });
        }
        for index in self.listed.clone() {
            let state = self.jobs[index].state;
            match state {
                "PENDING" | "RUNNING" if self.chance(step / 2000.0) => self.cancel(index, true),
                _ if self.jobs[index].due > self.now => {}
                "PENDING" => self.start(index),
                "RUNNING" => self.finish(index),
                _ => self.unlist(index),
            }
        }
    }

    pub fn array_size(&mut self) -> u32 {
        if self.chance(0.2) { self.random.u32(1..7) } else { 0 }
    }

    fn unlist(&mut self, index: usize) {
        self.jobs[index].is_listed = false;
        self.listed.retain(|other| *other != index);
    }

    /// The last task to leave an array's record keeps that record and its number.
    fn is_last_folded(&self, index: usize) -> bool {
        let is_beside =
            |other: &Job| other.submission == self.jobs[index].submission && other.raw_number.is_none();
        self.listed.iter().filter(|other| is_beside(&self.jobs[**other])).count() == 1
    }

    fn start(&mut self, index: usize) {
        if self.jobs[index].raw_number.is_none() {
            let own =
                if self.is_last_folded(index) { Some(self.jobs[index].number) } else { self.free_number() };
            self.jobs[index].raw_number = own;
            if own.is_none() {
                return;
            }
        }
        let job = &self.jobs[index];
        if self.settings.is_federation && job.task.is_none() && job.restarts == 0 && self.random.bool() {
            let (number, own) = (job.number, (job.request.session, job.submitted + self.random.i64(-2..=1)));
            let (session, time) = if self.random.bool() { (0, self.clock()) } else { own };
            let copy = (session, self.stamp(number, time));
            (self.jobs[index].on_sibling, self.jobs[index].started) = (Some(copy), Some(self.clock()));
            self.account(index, 0);
            self.count("jobs that a sibling took");
        }
        let (started, due) = (Some(self.clock()), self.now + self.delay(300.0));
        let job = &mut self.jobs[index];
        (job.state, job.started, job.due) = ("RUNNING", started, due);
        self.account(index, self.home(index));
    }

    fn finish(&mut self, index: usize) {
        let states = [
            "COMPLETED",
            "COMPLETED",
            "COMPLETED",
            "FAILED",
            "FAILED",
            "TIMEOUT",
            "NODE_FAIL",
            "PREEMPTED",
            "REQUEUED",
        ];
        let state = states[self.random.usize(..states.len() - usize::from(self.home(index) == 1))];
        self.jobs[index].exit = if state == "FAILED" { self.random.u32(1..256) } else { 0 };
        self.end(index, state);
        if state == "REQUEUED"
            || matches!(state, "NODE_FAIL" | "PREEMPTED") && self.home(index) == 0 && self.random.bool()
        {
            let (submitted, due) =
                (self.stamp(self.jobs[index].number, self.clock()), self.now + self.delay(100.0));
            let job = &mut self.jobs[index];
            job.submitted = submitted;
            (job.state, job.restarts, job.started, job.ended, job.due) =
                ("PENDING", job.restarts + 1, None, None, due);
            self.account(index, 0);
            self.count("requeues");
        }
    }

    fn end(&mut self, index: usize, state: &'static str) {
        let (ended, due) = (Some(self.clock()), self.now + self.settings.min_job_age + self.delay(60.0));
        let job = &mut self.jobs[index];
        (job.state, job.ended, job.due) = (state, ended, due);
        self.account(index, self.home(index));
    }

    /// A waiting task that is cancelled by its index leaves no record.
    pub fn cancel(&mut self, index: usize, by_index: bool) {
        if self.jobs[index].raw_number.is_none() && by_index {
            self.jobs[index].vanished = true;
            self.unlist(index);
        } else if self.jobs[index].is_alive() {
            let number = self.jobs[index].number;
            self.jobs[index].raw_number.get_or_insert(number);
            self.end(index, "CANCELLED");
        }
    }

    /// The cluster that has the job's real record.
    pub fn home(&self, index: usize) -> usize {
        usize::from(self.jobs[index].on_sibling.is_some())
    }

    /// What a cluster has of a job. The partition names the job, for the checks; nothing else reads it.
    pub fn record(&self, index: usize, cluster: usize) -> Option<Record> {
        let job = &self.jobs[index];
        let own = (job.request.session, job.submitted);
        let (session, submitted) = if cluster == 0 { own } else { job.on_sibling? };
        Some(Record {
            number: job.number,
            raw_number: job.raw_number.unwrap_or(job.number),
            tasks: job.task.map(|task| task.to_string()).unwrap_or_default(),
            cluster: CLUSTERS[cluster].into(),
            state: if cluster == self.home(index) { job.state } else { "REVOKED" }.into(),
            wait_status: job.exit << 8,
            restarts: job.restarts,
            submitted: Some(submitted),
            started: job.started,
            ended: if cluster == self.home(index) { job.ended } else { job.started },
            nodes: if job.started.is_some() { "n1" } else { "" }.into(),
            partition: job.submission.to_string(),
            owner: job.request.uid.to_string(),
            name: "job".into(),
            uid: Some(job.request.uid),
            session: Some(session),
            ..Record::default()
        })
    }

    /// A figure that no other run has.
    pub fn usage(&self, index: usize) -> Usage {
        Usage {
            cpu_seconds: Some((index * 100) as f64 + f64::from(self.jobs[index].restarts)),
            ..Usage::default()
        }
    }

    fn account(&mut self, index: usize, cluster: usize) {
        let Some(record) = self.record(index, cluster).filter(|_| self.settings.has_accounting) else {
            return;
        };
        let name = self.jobs[index].request.tag.map_or(record.partition.clone(), identity::tag_text);
        let row = Account {
            usage: record.ended.map(|_| self.usage(index)),
            record,
            submit_line: format!("sbatch --job-name={name}"),
        };
        let due = self.now + if self.chance(0.02) { self.delay(500.0) } else { 0.0 };
        self.backlog.push_back((due, index, row));
    }

    /// The listed jobs that `scancel` would hit.
    pub fn named(&self, number: u64, task: Option<u32>) -> Vec<usize> {
        let listed = || self.listed.iter().copied().map(|index| (index, &self.jobs[index]));
        let holder = listed().find(|(_, job)| job.raw_number.unwrap_or(job.number) == number);
        match holder {
            Some((index, job)) if task.is_none() && (job.task.is_none() || job.number != number) => {
                vec![index]
            }
            _ => listed()
                .filter(|(_, job)| {
                    job.number == number && job.task.is_some() && task.is_none_or(|_| job.task == task)
                })
                .map(|(index, _)| index)
                .collect(),
        }
    }

    /// The records of a listing, in which the waiting tasks of an array share one.
    pub fn records(&self, jobs: impl IntoIterator<Item = usize>, cluster: usize) -> Vec<Record> {
        let (mut records, mut folds) = (Vec::<Record>::new(), BTreeMap::new());
        for index in jobs {
            let Some(record) = self.record(index, cluster) else { continue };
            if self.jobs[index].raw_number.is_none() {
                let position = *folds.entry(self.jobs[index].submission).or_insert(records.len());
                if let Some(fold) = records.get_mut(position) {
                    fold.tasks += &format!(",{}", record.tasks);
                    continue;
                }
            }
            records.push(record);
        }
        records
    }
}
