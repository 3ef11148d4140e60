use fastrand::Rng;

use super::*;

type Members = Vec<Vec<Holding>>;

fn subscriber(topics: impl IntoIterator<Item = usize>) -> Vec<Holding> {
    topics.into_iter().map(|topic| Holding { topic, partitions: Vec::new() }).collect()
}

fn held(members: &Members) -> Vec<Vec<&[i32]>> {
    members.iter().map(|holdings| holdings.iter().map(|holding| &holding.partitions[..]).collect()).collect()
}

fn loads(members: &Members) -> Vec<usize> {
    members.iter().map(|holdings| holdings.iter().map(|holding| holding.partitions.len()).sum()).collect()
}

fn spread(counts: &[usize]) -> usize {
    counts.iter().max().map_or(0, |most| most - counts.iter().min().unwrap())
}

/// Assigns, checks what must hold of every assignment, and returns how many partitions left a member.
fn checked(counts: &[u32], members: &mut Members) -> usize {
    let before = members.clone();
    assign(counts, members);

    let mut by_topic = vec![Vec::new(); counts.len()];
    members.iter().flatten().for_each(|holding| by_topic[holding.topic].push(&holding.partitions[..]));
    for (shares, &count) in by_topic.iter().zip(counts).filter(|(shares, _)| !shares.is_empty()) {
        let mut owned = shares.concat();
        owned.sort_unstable();
        assert!(owned.into_iter().eq(0..count as i32), "each partition has one owner");
        assert!(spread(&Vec::from_iter(shares.iter().map(|share| share.len()))) <= 1);
    }
    let mut again = members.clone();
    assign(counts, &mut again);
    assert_eq!(&again, members, "nothing moves without a cause");

    let lost = |(old, new): (&Holding, &Holding)| {
        let lost = old.partitions.iter().filter(|index| new.partitions.binary_search(index).is_err()).count();
        assert_eq!(lost, old.partitions.len().saturating_sub(new.partitions.len()), "none are swapped");
        lost
    };
    before.iter().flatten().zip(members.iter().flatten()).map(lost).sum()
}

fn each_seed(test: impl Fn(&mut Rng)) {
    let rounds: u64 = std::env::var("PHEME_TEST_SEEDS").map_or(1, |count| count.parse().unwrap());
    for seed in 0..100 * rounds {
        println!("seed {seed}");
        test(&mut Rng::with_seed(seed));
    }
}

fn random_counts(random: &mut Rng) -> Vec<u32> {
    let most = random.u32(1..30);
    (0..random.usize(1..12)).map(|_| random.u32(1..=most)).collect()
}

#[test]
fn a_newcomer_takes_the_upper_half_and_one_too_many_waits_for_a_leaver() {
    let (counts, mut members) = ([2, 1], vec![subscriber([0])]);
    checked(&counts, &mut members);
    assert_eq!(held(&members), [[[0, 1]]]);

    members.push(subscriber([0, 1]));
    checked(&counts, &mut members);
    assert_eq!(held(&members), [vec![[0]], vec![[1], [0]]]);

    members.extend([subscriber([0]), subscriber([0])]);
    assert_eq!(checked(&counts, &mut members), 0);
    assert_eq!(loads(&members), [1, 2, 0, 0]);

    members.remove(0);
    checked(&counts, &mut members);
    assert_eq!(held(&members), [vec![&[1][..], &[0]], vec![&[0]], vec![&[]]]);
}

#[test]
fn topics_of_one_partition_are_shared_out_even_if_subscriptions_differ() {
    let (counts, mut members) = ([1; 100], vec![subscriber(0..100)]);
    checked(&counts, &mut members);
    members.push(subscriber(1..100));
    assert_eq!(checked(&counts, &mut members), 50);
    assert_eq!(loads(&members), [50, 50]);
}

#[test]
fn an_extra_goes_to_the_member_with_less_to_do_elsewhere() {
    let mut members = vec![subscriber([0, 1]), subscriber([0])];
    checked(&[3, 5], &mut members);
    assert_eq!(loads(&members), [6, 2]);
}

#[test]
fn claims_that_overlap_or_do_not_exist_are_dropped() {
    let claim = |partitions: &[i32]| vec![Holding { topic: 0, partitions: partitions.to_vec() }];
    let mut members = vec![claim(&[3, 3, -1, 9]), claim(&[3, 0])];
    assign(&[4], &mut members);
    assert_eq!(held(&members), [[[1, 3]], [[0, 2]]]);
}

#[test]
fn members_with_the_same_topics_never_differ_by_more_than_one_partition() {
    each_seed(|random| {
        let (counts, mut members) = (random_counts(random), Members::new());
        for _ in 0..30 {
            if !members.is_empty() && random.u8(..3) == 0 {
                members.remove(random.usize(..members.len()));
            } else {
                members.push(subscriber(0..counts.len()));
            }
            checked(&counts, &mut members);
            assert!(spread(&loads(&members)) <= 1, "{counts:?}: {:?}", loads(&members));
        }
    });
}

#[test]
fn in_one_topic_only_what_a_newcomer_takes_or_a_leaver_had_moves() {
    each_seed(|random| {
        let (counts, mut members) = ([random.u32(1..60)], vec![subscriber([0])]);
        checked(&counts, &mut members);
        for _ in 0..20 {
            members.push(subscriber([0]));
            assert_eq!(checked(&counts, &mut members), counts[0] as usize / members.len());
        }
        while !members.is_empty() {
            members.remove(random.usize(..members.len()));
            assert_eq!(checked(&counts, &mut members), 0);
        }
    });
}

#[test]
fn any_history_of_different_subscriptions_stays_whole_balanced_and_still() {
    each_seed(|random| {
        let (counts, mut members) = (random_counts(random), vec![Vec::<Holding>::new(); 8]);
        for _ in 0..60 {
            let (holdings, topic) = (&mut members[random.usize(..8)], random.usize(..counts.len()));
            match holdings.binary_search_by_key(&topic, |holding| holding.topic) {
                Ok(_) if random.u8(..4) == 0 => holdings.clear(),
                Ok(place) => drop(holdings.remove(place)),
                Err(place) => holdings.insert(place, Holding { topic, partitions: Vec::new() }),
            }
            checked(&counts, &mut members);
        }
    });
}

#[test]
fn a_thousand_members_share_ten_thousand_partitions_and_a_newcomer_moves_few() {
    for counts in [vec![10_000], vec![1_250; 8], vec![100; 100]] {
        let mut members = vec![subscriber(0..counts.len()); 999];
        checked(&counts, &mut members);
        members.push(subscriber(0..counts.len()));
        assert!(checked(&counts, &mut members) <= 20);
        assert_eq!(loads(&members), [10; 1000]);
    }
}
