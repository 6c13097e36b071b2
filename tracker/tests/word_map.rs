//! The hot path's hash map, against the standard one.

use std::collections::BTreeMap;

use pinwatch_tracker::WordMap;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Few enough that they come back, and that they collide in a small map.
fn keys() -> impl Strategy<Value = u64> {
    prop_oneof![0..12u64, (0..12u64).prop_map(|it| it << 40), Just(u64::MAX)]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn it_has_what_was_put_in_and_not_taken_out(
        steps in prop::collection::vec((keys(), 0..100u8), 1..200),
    ) {
        let (mut map, mut plain) = (WordMap::default(), BTreeMap::new());
        for (key, action) in steps {
            match action {
                0 => _ = (map.clear(), plain.clear()),
                1..50 => prop_assert_eq!(map.remove(key), plain.remove(&key)),
                _ => prop_assert_eq!(map.insert(key, action), plain.insert(key, action)),
            }
            prop_assert_eq!((map.len(), map.iter().count()), (plain.len(), plain.len()));
            prop_assert!(plain.iter().all(|(&key, value)| map.get(key) == Some(value)));
            prop_assert_eq!(map.get(key), plain.get(&key));
        }
    }
}
