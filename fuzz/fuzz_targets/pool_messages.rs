//! What the dispatcher reads: from clients, from workers, and from its journal.
#![no_main]

use drmaa::backend::pool::channel::{Decoder, FromWorker, ToWorker};
use drmaa::backend::pool::dispatcher::journal;
use drmaa::backend::pool::protocol::{Reply, Request};
use drmaa::wire;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let frame = [&(bytes.len() as u32).to_le_bytes(), bytes].concat();
    let _ = wire::receive::<Request>(&mut &frame[..]);
    let _ = wire::receive::<Reply>(&mut &frame[..]);
    let _ = wire::receive::<FromWorker>(&mut &frame[..]);
    let _ = wire::receive::<ToWorker>(&mut &frame[..]);
    let _ = wire::receive::<Request>(&mut &bytes[..]);
    let _ = Decoder::default().feed::<FromWorker>(bytes);
    let _ = journal::read(bytes, drop);
    let _ = journal::read(&frame[..], drop);
});
