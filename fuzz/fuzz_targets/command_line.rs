//! The command's own small languages: array indices, `mpitile`'s arguments, and an allocation's nodes and slots.
#![no_main]

use std::ffi::OsString;

use drmaa_cli::ranges;
use drmaa_cli::tile::arguments::Arguments;
use drmaa_cli::tiling::{Allocation, Master};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(array) = ranges::parse(text) {
        assert_eq!(ranges::parse(&ranges::show(&array.indices)).unwrap().indices, array.indices);
    }
    let _ = ranges::parse_ids(text);

    let words: Vec<_> = text.split(' ').map(OsString::from).collect();
    if let Ok(arguments) = Arguments::parse(&words) {
        assert!(arguments.segments.iter().all(|segment| segment.ranks > 0 && !segment.command.is_empty()));
    }

    // NODES SLOTS TILE-SIZE
    if let [nodes, slots, size] = text.split(' ').collect::<Vec<_>>()[..]
        && let (Ok(allocation), Ok(size)) = (Allocation::parse("1", nodes, slots), size.parse())
    {
        for master in [None, Some(Master::Node), Some(Master::Tile)] {
            for tile in allocation.tiling(size, master).into_iter().flat_map(|tiling| tiling.tiles().take(3))
            {
                assert_eq!(allocation.hosts(&tile).iter().map(|(_, slots)| slots).sum::<u64>(), size);
            }
        }
    }
});
