//! Spreading copies and leaders evenly over the nodes, while moving as few copies as possible.

use std::collections::{BTreeMap, BTreeSet};

use super::{Directory, Role};
use crate::NodeId;

/// The groups that every node depends on get at least this many voters, given enough nodes.
const EVERYWHERE_VOTERS_MIN: usize = 3;

impl Directory {
    /// Sets a new aim, for the nodes that are staying.
    pub(super) fn place(&mut self) {
        self.version += 1;
        let full: Vec<_> = self.staying(Role::Full).collect();
        let tiebreaker = self.staying(Role::Tiebreaker).next();
        let drained: Vec<_> = full.iter().copied().filter(|&node| self.is_drained(node)).collect();
        if full.is_empty() {
            return;
        }
        for is_everywhere in [true, false] {
            let wanted =
                (self.replication_factor as usize).max(if is_everywhere { EVERYWHERE_VOTERS_MIN } else { 1 });
            let mut groups: Vec<_> =
                self.groups.iter_mut().filter(|group| group.is_everywhere == is_everywhere).collect();
            let mut holders: Vec<Vec<_>> = groups
                .iter()
                .map(|group| group.copies.iter().map(|&copy| NodeId::of(copy)).collect())
                .collect();
            spread_copies(&mut holders, &full, wanted.min(full.len()));
            let passed_over: Vec<_> =
                holders.iter_mut().map(|holders| pass_over(holders, &drained)).collect();
            spread_leaders(&mut holders);
            for ((group, mut holders), passed_over) in groups.iter_mut().zip(holders).zip(passed_over) {
                holders.extend(passed_over);
                holders.extend(tiebreaker.filter(|_| holders.len().is_multiple_of(2)));
                let mut known =
                    [std::mem::take(&mut group.copies), std::mem::take(&mut group.former)].concat();
                for node in holders {
                    let held = known.extract_if(.., |copy| NodeId::of(*copy) == node).next();
                    group.copies.push(held.unwrap_or(node.copy(if is_everywhere {
                        0
                    } else {
                        self.version
                    })));
                }
                group.former = known;
            }
        }
    }
}

/// Gives each group `count` of `nodes`, and each node as many groups as any other, give or take one.
fn spread_copies(groups: &mut [Vec<NodeId>], nodes: &[NodeId], count: usize) {
    let mut load: BTreeMap<_, usize> = nodes.iter().map(|&node| (node, 0)).collect();
    for holders in groups.iter_mut() {
        holders.retain(|node| load.contains_key(node));
        holders.iter().for_each(|node| *load.entry(*node).or_default() += 1);
    }
    let idlest_outside = |load: &BTreeMap<NodeId, usize>, holders: &[NodeId]| {
        nodes.iter().copied().filter(|node| !holders.contains(node)).min_by_key(|node| load[node])
    };
    for holders in groups.iter_mut() {
        while holders.len() < count
            && let Some(node) = idlest_outside(&load, holders)
        {
            holders.push(node);
            *load.entry(node).or_default() += 1;
        }
    }
    // Each move takes from the busiest node, so that no copy moves twice.
    while let Some(busiest) = nodes.iter().copied().max_by_key(|node| load[node])
        && let Some(idlest) = idlest_outside(&load, &[])
        && load[&busiest] > load[&idlest] + 1
        && let Some(holders) =
            groups.iter_mut().find(|holders| holders.contains(&busiest) && !holders.contains(&idlest))
    {
        holders.retain(|&node| node != busiest);
        holders.push(idlest);
        *load.entry(busiest).or_default() -= 1;
        *load.entry(idlest).or_default() += 1;
    }
}

/// Takes the drained nodes out of `holders`, unless there are no others to lead.
fn pass_over(holders: &mut Vec<NodeId>, drained: &[NodeId]) -> Vec<NodeId> {
    let has_other = holders.iter().any(|node| !drained.contains(node));
    holders.extract_if(.., |node| has_other && drained.contains(node)).collect()
}

/// Puts each group's leader first. Neighbouring groups get different leaders where they can, since a
/// topic's partitions go to neighbouring shards.
fn spread_leaders(groups: &mut [Vec<NodeId>]) {
    for group in 0..groups.len() {
        let (before, rest) = groups.split_at_mut(group);
        let previous = before.last().map(|holders| holders[0]);
        rest[0].sort_by_key(|&node| (led(before, node), Some(node) == previous, node));
    }
    let mut relieve_any = || {
        (0..groups.len()).any(|group| {
            let leader = groups[group][0];
            pass_on_a_lead(groups, leader, led(groups, leader), &mut BTreeSet::from([leader]))
        })
    };
    while relieve_any() {}
}

fn led(groups: &[Vec<NodeId>], node: NodeId) -> usize {
    groups.iter().filter(|holders| holders[0] == node).count()
}

/// Has `from` give one group to a node that then still leads fewer than `limit`, or that can in turn give one on.
fn pass_on_a_lead(
    groups: &mut [Vec<NodeId>],
    from: NodeId,
    limit: usize,
    tried: &mut BTreeSet<NodeId>,
) -> bool {
    for group in 0..groups.len() {
        for place in 1..groups[group].len() {
            let to = groups[group][place];
            if groups[group][0] == from
                && tried.insert(to)
                && (led(groups, to) + 1 < limit || pass_on_a_lead(groups, to, limit, tried))
            {
                groups[group].swap(0, place);
                return true;
            }
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::super::{Founding, Profile, Settlement};
    use super::*;

    fn cluster_of(nodes: usize, replication_factor: u32) -> Directory {
        let mut directory = Directory::default();
        let is_everywhere = [vec![true], vec![false; 6]].concat();
        directory.found(Founding { founder: Profile::default(), replication_factor, is_everywhere });
        (2..=nodes).for_each(|node| join(&mut directory, node, Role::Full));
        directory
    }

    fn join(directory: &mut Directory, node: usize, role: Role) {
        directory.join(Profile { peer: node.to_string(), role: role.into(), ..Profile::default() }).unwrap();
        settle(directory);
    }

    fn settle(directory: &mut Directory) {
        (0..7).for_each(|group| directory.settle(Settlement { group, version: directory.version }));
    }

    /// For each node, how many shards it has among the first `places` copies.
    fn counts(directory: &Directory, places: usize) -> Vec<usize> {
        let copies: Vec<_> =
            directory.groups[1..].iter().flat_map(|group| group.copies.iter().take(places)).collect();
        directory
            .members()
            .map(|(node, _)| copies.iter().filter(|&&&copy| NodeId::of(copy) == node).count())
            .collect()
    }

    fn spread(counts: &[usize]) -> usize {
        counts.iter().max().unwrap() - counts.iter().min().unwrap()
    }

    #[test]
    fn copies_and_leaders_are_even_at_every_size_and_a_new_node_only_takes() {
        for replication_factor in 1..=5 {
            let mut directory = cluster_of(1, replication_factor);
            for nodes in 2..=6 {
                let before = directory.clone();
                join(&mut directory, nodes, Role::Full);

                let (copies, leaders) = (counts(&directory, usize::MAX), counts(&directory, 1));
                assert_eq!(copies.iter().sum::<usize>(), 6 * nodes.min(replication_factor as usize));
                assert!(spread(&copies) <= 1 && spread(&leaders) <= 1, "{copies:?} {leaders:?}");
                for (old, new) in before.groups.iter().zip(&directory.groups) {
                    assert!(
                        new.copies
                            .iter()
                            .all(|copy| old.copies.contains(copy) || NodeId::of(*copy).0 == nodes as i32)
                    );
                }
            }
        }
    }

    #[test]
    fn a_leaving_node_stays_listed_with_its_copies_until_every_group_has_let_it_go() {
        let mut directory = cluster_of(4, 3);
        let held = counts(&directory, usize::MAX)[1];

        directory.remove(NodeId(2)).unwrap();
        assert_eq!(directory.groups[1..].iter().flat_map(|group| &group.former).count(), held);
        assert!(!directory.has_removed(NodeId(2)));

        settle(&mut directory);
        assert!(directory.has_removed(NodeId(2)));
        assert_eq!(counts(&directory, usize::MAX), [6, 6, 6]);
    }

    #[test]
    fn a_tiebreaker_holds_a_copy_only_where_there_would_be_a_tie_and_never_leads() {
        let mut directory = cluster_of(2, 3);
        join(&mut directory, 3, Role::Tiebreaker);
        assert_eq!((counts(&directory, usize::MAX), counts(&directory, 1)), (vec![6, 6, 6], vec![3, 3, 0]));

        join(&mut directory, 4, Role::Full);
        assert_eq!(counts(&directory, usize::MAX), [6, 6, 0, 6]);
    }
}
