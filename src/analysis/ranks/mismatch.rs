//! The first collective of a communicator on which its ranks disagree.

use std::collections::BTreeMap;

use serde_json::json;

use super::meetings::Member;
use super::{Rank, words};
use crate::analysis::places;
use crate::evidence::{BLOCK, Lane, Terms};
use crate::report::model::{Cause, Finding, Kind, Root, What};
use crate::units;

/// A finding describes this many camps: the largest, and the smallest.
const MOST_CAMPS: usize = 4;

pub struct Mismatch<'a> {
    /// Where the terms are no longer kept, it is the start of the block.
    pub position: u64,
    /// The ranks that agree with each other, the most first. Their terms may no longer be kept.
    camps: Vec<(Option<Terms>, Vec<Member<'a>>)>,
}

/// Ranks that have the same digest are compared as one, so it takes time in proportion to them.
pub fn first<'a>(members: &BTreeMap<u32, Member<'a>>) -> Option<Mismatch<'a>> {
    let blocks = members.values().map(|it| it.communicator.collectives.blocks.len()).max()?;
    (0..blocks).find_map(|block| in_block(members, block))
}

fn in_block<'a>(members: &BTreeMap<u32, Member<'a>>, block: usize) -> Option<Mismatch<'a>> {
    let start = (block * BLOCK) as u64;
    let mut alike = BTreeMap::<_, Vec<Member>>::new();
    for member in members.values() {
        let sequence = &member.communicator.collectives;
        if let Some(own) = sequence.blocks.get(block) {
            let length = sequence.length.saturating_sub(start).min(BLOCK as u64);
            alike.entry((length, own.digest)).or_default().push(*member);
        }
    }
    if alike.len() < 2 {
        return None;
    }
    let unpack = |members: &Vec<Member>| {
        members.iter().find_map(|it| it.communicator.collectives.blocks[block].unpack())
    };
    let unpacked: Vec<_> =
        alike.values().filter_map(|members| Some((unpack(members)?, members))).collect();
    let differs = |&index: &usize| {
        let mut terms = unpacked.iter().filter_map(|it| Some(it.0.get(index)?.0));
        terms.next().is_some_and(|first| terms.any(|other| other != first))
    };
    let (position, mut camps): (_, Vec<_>) = match (0..BLOCK).find(differs) {
        Some(index) => {
            let mut camps = BTreeMap::<_, Vec<Member>>::new();
            for (collectives, members) in unpacked.iter().filter(|it| index < it.0.len()) {
                camps.entry(Some(collectives[index].0)).or_default().extend(*members);
            }
            (start + index as u64, camps.into_iter().collect())
        }
        None => (
            start,
            alike.into_iter().filter(|it| it.0.0 == BLOCK as u64).map(|it| (None, it.1)).collect(),
        ),
    };
    camps.iter_mut().for_each(|camp| camp.1.sort_by_key(|it| it.communicator.rank));
    camps.sort_by_key(|camp| (std::cmp::Reverse(camp.1.len()), camp.1[0].communicator.rank));
    (camps.len() > 1).then_some(Mismatch { position, camps })
}

impl Mismatch<'_> {
    pub fn has_terms(&self) -> bool {
        self.camps[0].0.is_some()
    }

    /// What the first two camps disagree on.
    fn subject(&self) -> Option<(&'static str, Cause)> {
        let (one, other) = (self.camps[0].0?, self.camps[1].0?);
        Some(match () {
            () if one.call != other.call => ("kind", Cause::DifferentKind),
            () if one.count != other.count => ("count", Cause::DifferentCount),
            () if one.data_type != other.data_type => ("type", Cause::DifferentType),
            () if one.root != other.root => ("root", Cause::DifferentRoot),
            () => ("reduction", Cause::DifferentReduction),
        })
    }

    /// `rank_of` describes the process with an index.
    pub fn finding<'a>(&self, rank_of: impl Fn(usize) -> Rank<'a>) -> Finding {
        let number =
            |member: &Member| rank_of(member.process).rank.unwrap_or(member.communicator.rank);
        let who = |members: &[Member]| words::ranks(members.iter().map(number));
        let root = |(terms, members): &(Option<Terms>, Vec<Member>)| {
            let (member, rank) = (&members[0], rank_of(members[0].process));
            let stack = terms.and_then(|_| member.communicator.collectives.get(self.position)?.1);
            Root {
                name: terms.map(words::terms),
                location: rank.stacks.location(stack).cloned(),
                count: members.len() as u64,
                ..Root::new(What::Rank, rank.pid, Some(number(member)))
            }
        };
        let shown =
            self.camps[..1].iter().chain(self.camps[1..].iter().rev().take(MOST_CAMPS - 1).rev());
        let shown: Vec<_> = shown.map(|camp| (camp, root(camp))).collect();
        let communicator = self.camps[0].1[0].communicator;
        let has_majority = self.camps[0].1.len() > self.camps[1].1.len();
        let minority: Vec<_> =
            self.camps[1..].iter().flat_map(|camp| camp.1.iter().copied()).collect();
        let subject = self
            .subject()
            .map_or("a collective".into(), |it| format!("the {} of a collective", it.0));
        let members: Vec<_> = shown.iter().map(|it| it.1.clone()).collect();
        let (message, root) = if has_majority {
            let root = Root { exact: self.has_terms(), ..members[1].clone() };
            let disagree = words::verb(minority.len(), "disagrees", "disagree");
            (
                format!(
                    "{} {disagree} with the other ranks on {subject}{}",
                    who(&minority),
                    places::at(root.location.as_ref())
                ),
                root,
            )
        } else {
            let candidates = members.iter().map(|it| Root { exact: false, ..it.clone() }).collect();
            (
                format!("the ranks disagree on {subject}"),
                Root { exact: false, candidates, ..Root::new(What::Rank, members[0].pid, None) },
            )
        };

        let sides = shown.iter().map(|(camp, root)| {
            let place = root.location.iter().map(|it| format!(" at {}", it.short_with_function()));
            format!(
                "{}: {}{}",
                who(&camp.1),
                root.name.as_deref().unwrap_or_default(),
                String::from_iter(place)
            )
        });
        let detail = match self.has_terms() {
            true => format!(
                "It is {}. On {}.",
                words::numbered(Lane::Collective, self.position, communicator.size),
                Vec::from_iter(sides).join(". On ")
            ),
            false => format!(
                "It is one of the {} from {} on, which is too long ago for the lines to be kept.",
                units::count(BLOCK as u64),
                words::numbered(Lane::Collective, self.position, communicator.size)
            ),
        };
        let camps = shown.iter().map(|(camp, root)| json!({"who": who(&camp.1), "count": camp.1.len(), "collective": root.name}));
        let finding = Finding::error(Kind::CollectiveMismatch, message)
            .detail(detail)
            .detail("NCCL does not check this: it hangs, or returns wrong data in silence.")
            .remedy("Make every rank call the same collectives in the same order. Look for a branch or a shape that depends on the rank's data, at or before these lines.")
            .evidence("communicator", communicator.id)
            .evidence("position", self.position)
            .evidence("camps", Vec::from_iter(camps))
            .root(Root { members, ..root });
        self.subject().into_iter().fold(finding, |finding, it| finding.cause(it.1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::Call;
    use crate::evidence::Communicator;

    /// A rank whose collectives have the count 1, but for the one at `odd`.
    fn rank(rank: u32, length: usize, odd: Option<usize>) -> Communicator {
        let terms =
            |count| Terms { call: Call::NcclAllReduce, count, data_type: 7, reduction: 0, root: 0 };
        let all: Vec<_> =
            (0..length).map(|it| (terms(1 + u64::from(Some(it) == odd)), None)).collect();
        let mut communicator = Communicator { rank, size: 3, ..Communicator::default() };
        all.chunks(BLOCK).for_each(|block| communicator.collectives.push(block));
        communicator
    }

    /// The position, whether its terms are known, and the first rank of the minority.
    fn found(ranks: &[Communicator]) -> Option<(u64, bool, u32)> {
        let members = ranks.iter().map(|it| (it.rank, Member { process: 0, communicator: it }));
        first(&members.collect())
            .map(|it| (it.position, it.has_terms(), it.camps[1].1[0].communicator.rank))
    }

    #[test]
    fn ranks_that_have_come_differently_far_are_compared_as_far_as_they_go() {
        assert_eq!(found(&[rank(0, 5000, None), rank(1, 4100, None), rank(2, 0, None)]), None);
        assert_eq!(
            found(&[rank(0, 5000, Some(4500)), rank(1, 4100, None), rank(2, 9, None)]),
            None
        );
        let ranks = [rank(0, 5000, None), rank(1, 2050, Some(2049)), rank(2, 4096, None)];
        assert_eq!(found(&ranks), Some((2049, true, 1)));
    }

    #[test]
    fn a_mismatch_whose_terms_are_no_longer_kept_still_has_its_rank() {
        let mut ranks = [rank(0, 9000, None), rank(1, 9000, None), rank(2, 9000, Some(2100))];
        ranks.iter_mut().for_each(|rank| rank.collectives.abridge());
        assert_eq!(found(&ranks), Some((2048, false, 2)));
    }
}
