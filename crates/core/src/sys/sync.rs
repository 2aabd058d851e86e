//! Locks that survive `fork`.
//!
//! A fork copies one thread, so a lock that another thread held would stay locked in the child, over
//! half-changed data. Every [`Mutex`] here is therefore held inside a gate that `fork` waits to empty.
//! Don't hold one across anything slow, such as a file operation: the host's `fork` would wait for it.
//!
//! [`Condvar`] is a bare futex, because `parking_lot`'s keeps sleeping threads in a global table,
//! where the child would find threads that no longer exist.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use rustix::thread::futex;

/// The number of threads inside the gate, plus [`FORKING`] while it is shut.
static GATE: AtomicU32 = AtomicU32::new(0);
const FORKING: u32 = 1 << 31;
static FORKS: AtomicU32 = AtomicU32::new(0);
static HANDLERS_SET: AtomicBool = AtomicBool::new(false);
static FOREIGN: OnceLock<ForeignLocks> = OnceLock::new();

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    /// Whether this thread has shut the gate. It may still pass, as other fork handlers can call us.
    static IS_FORKING: Cell<bool> = const { Cell::new(false) };
    static HOLDS_FOREIGN: Cell<bool> = const { Cell::new(false) };
}

/// The process-wide locks of a C library that we call outside the gate. They are never held for long.
pub struct ForeignLocks {
    /// Takes all of them or none.
    pub try_lock: fn() -> bool,
    pub unlock: fn(),
}

/// Has each `fork` hold the locks that `start` gives. It runs once in a process, inside the gate.
pub fn hold_across_forks(start: impl FnOnce() -> ForeignLocks) {
    let _no_fork = NoFork::enter();
    FOREIGN.get_or_init(start);
}

/// Changes in the child at each fork. Most code needs only [`PerProcess`].
pub fn generation() -> u32 {
    watch_forks();
    FORKS.load(SeqCst)
}

fn watch_forks() {
    if !HANDLERS_SET.load(SeqCst) && !HANDLERS_SET.swap(true, SeqCst) {
        // SAFETY: the handlers only touch atomics and locks, and the library is never unmapped (see build.rs).
        unsafe { libc::pthread_atfork(Some(shut_gate), Some(open_gate), Some(open_gate_in_child)) };
    }
}

fn pause_until(mut done: impl FnMut() -> bool) {
    while !done() {
        std::thread::sleep(Duration::from_micros(50));
    }
}

extern "C" fn shut_gate() {
    pause_until(|| GATE.fetch_or(FORKING, SeqCst) & FORKING == 0);
    IS_FORKING.set(true);
    let ourselves = u32::from(DEPTH.get() > 0);
    // The limit matters only to a signal handler that forks while its own thread holds a lock.
    let limit = Instant::now() + Duration::from_secs(10);
    pause_until(|| GATE.load(SeqCst) == FORKING + ourselves || Instant::now() > limit);
    if let Some(foreign) = FOREIGN.get() {
        pause_until(|| {
            HOLDS_FOREIGN.set((foreign.try_lock)());
            HOLDS_FOREIGN.get() || Instant::now() > limit
        });
    }
}

fn release_foreign() {
    if let Some(foreign) = FOREIGN.get().filter(|_| HOLDS_FOREIGN.take()) {
        (foreign.unlock)();
    }
}

extern "C" fn open_gate() {
    release_foreign();
    IS_FORKING.set(false);
    GATE.fetch_and(!FORKING, SeqCst);
}

extern "C" fn open_gate_in_child() {
    release_foreign();
    FORKS.fetch_add(1, SeqCst);
    IS_FORKING.set(false);
    GATE.store(u32::from(DEPTH.get() > 0), SeqCst);
}

/// While one of these lives, no other thread forks.
pub struct NoFork(PhantomData<*const ()>);

impl NoFork {
    pub fn enter() -> Self {
        if DEPTH.get() == 0 {
            watch_forks();
            let pass = |gate| (gate & FORKING == 0 || IS_FORKING.get()).then_some(gate + 1);
            pause_until(|| GATE.fetch_update(SeqCst, SeqCst, pass).is_ok());
        }
        DEPTH.set(DEPTH.get() + 1);
        Self(PhantomData)
    }
}

impl Drop for NoFork {
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
        if DEPTH.get() == 0 {
            GATE.fetch_sub(1, SeqCst);
        }
    }
}

#[derive(Debug, Default)]
pub struct Mutex<T>(parking_lot::Mutex<T>);

pub struct Guard<'a, T> {
    // Fields drop in order: unlock first, then leave the gate.
    inner: parking_lot::MutexGuard<'a, T>,
    _gate: NoFork,
    mutex: &'a Mutex<T>,
}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value))
    }

    pub fn lock(&self) -> Guard<'_, T> {
        let gate = NoFork::enter();
        Guard { inner: self.0.lock(), _gate: gate, mutex: self }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.inner
    }
}

#[derive(Debug, Default)]
pub struct Condvar(AtomicU32);

impl Condvar {
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// Sleeps until notified, until `deadline`, or for no reason: call it in a loop.
    pub fn wait<'a, T>(&self, guard: Guard<'a, T>, deadline: Option<Instant>) -> Guard<'a, T> {
        let (seen, mutex) = (self.0.load(SeqCst), guard.mutex);
        drop(guard);
        let timeout =
            deadline.and_then(|deadline| deadline.saturating_duration_since(Instant::now()).try_into().ok());
        let _ = futex::wait(&self.0, futex::Flags::PRIVATE, seen, timeout.as_ref());
        mutex.lock()
    }

    pub fn notify_all(&self) {
        self.0.fetch_add(1, SeqCst);
        let _ = futex::wake(&self.0, futex::Flags::PRIVATE, i32::MAX as u32);
    }
}

/// A value that belongs to one process, such as its threads or connections. A forked child finds the default in its
/// place. It leaks the parent's value, because it may have closed those descriptors and reused their numbers.
#[derive(Default)]
pub struct PerProcess<T: Default> {
    value: T,
    generation: u32,
}

impl<T: Default> PerProcess<T> {
    pub const fn new(default: T) -> Self {
        Self { value: default, generation: 0 }
    }

    pub fn get(&mut self) -> &mut T {
        if std::mem::replace(&mut self.generation, generation()) != self.generation {
            std::mem::forget(std::mem::take(&mut self.value));
        }
        &mut self.value
    }
}

impl<T: Default> Drop for PerProcess<T> {
    fn drop(&mut self) {
        self.get();
    }
}
