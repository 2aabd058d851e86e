//! What the dispatcher reads: from clients, from workers, and from its journal.
#![no_main]

use drmaa_core::wire;
use drmaa_pool::channel::{Decoder, FromWorker, ToWorker};
use drmaa_pool::dispatcher::journal;
use drmaa_pool::protocol::{Reply, Request};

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
