//! The reader on damaged files.

#[path = "../../../tests/cli/dumps/build.rs"]
mod build;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::read;
use build::{Gpu, ILLEGAL_ADDRESS, Launch, pc};

fn whole() -> Vec<u8> {
    let fault = Some((ILLEGAL_ADDRESS, Some(pc(1, 2))));
    let guilty = Launch { fault, return_address: Some(pc(0, 1)), ..Launch::at(1, 2) };
    let gpu = Gpu::running(&["_Z4spinl", "_Z7scatterPi"], &[Launch::at(0, 2), guilty]);
    Gpu { sm_fault: fault, ..gpu }.dump()
}

#[test]
fn no_part_of_a_dump_passes_for_the_whole() {
    let whole = whole();
    assert!(read(&whole).is_ok());
    assert!((4..whole.len()).all(|length| read(&whole[..length]).err() == Some(super::Error::Cut)));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damage_gives_an_error_or_a_bounded_answer(
        changes in prop::collection::vec((any::<Index>(), prop_oneof![Just(0), Just(255), any::<u8>()], 1..9usize), 1..5),
    ) {
        let mut bytes = whole();
        for (place, byte, length) in changes {
            let start = place.index(bytes.len());
            bytes.iter_mut().skip(start).take(length).for_each(|old| *old = byte);
        }
        if let Ok(dump) = read(&bytes) {
            prop_assert!(serde_json::to_vec(&dump).unwrap().len() < 64 * bytes.len());
        }
    }
}
