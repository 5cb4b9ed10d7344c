//! Which sets of voters are quorums: a plain majority, or Apache's weighted groups.
//!
//! With groups, a set of voters *carries* a group if it has more than half of that group's weight, and is a quorum if
//! it carries more than half of the groups. Any two quorums then share a voter, which is all that ZAB needs: both carry
//! more than half of the groups, so they carry one group in common, and both have more than half of that group's weight.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::{Decode, DecodeError, Encode, MembershipError, Put, Reader, ServerId};

/// The `group.N` and `weight.N` lines of a membership. Without any, a quorum is a plain majority.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Groups {
    members: BTreeMap<i64, BTreeSet<ServerId>>,
    /// The weights other than 1. Apache prints a line for those that are 1, and the result must compare equal.
    weights: BTreeMap<ServerId, u64>,
}

impl Groups {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn weight_of(&self, id: ServerId) -> u64 {
        self.weights.get(&id).copied().unwrap_or(1)
    }

    /// Adds what a line with the key `group.N` or `weight.N` gives. `None` if the line is of neither form.
    pub(crate) fn read_line(&mut self, key: &str, value: &str) -> Option<()> {
        if let Some(group) = key.strip_prefix("group.") {
            let members = value.trim_end_matches(':').split(':').map(ServerId::parse).collect::<Option<_>>()?;
            self.members.insert(group.parse().ok()?, members);
            return Some(());
        }
        let id = ServerId::parse(key.strip_prefix("weight.")?)?;
        match u64::try_from(value.parse::<i64>().ok()?).ok()? {
            1 => self.weights.remove(&id),
            weight => self.weights.insert(id, weight),
        };
        Some(())
    }

    /// Checks that each participant is in exactly one group, if there are groups or weights at all.
    pub(crate) fn validate(&self, mut participants: impl Iterator<Item = ServerId>) -> Result<(), MembershipError> {
        if *self == Self::default() {
            return Ok(());
        }
        let mut grouped = BTreeSet::new();
        for id in self.members.values().flatten() {
            if !grouped.insert(*id) {
                return Err(MembershipError::InSeveralGroups(*id));
            }
        }
        match participants.find(|id| !grouped.contains(id)) {
            Some(id) => Err(MembershipError::InNoGroup(id)),
            None => Ok(()),
        }
    }

    /// The highest value that a quorum of `voters` has reached, given each voter's value.
    pub(crate) fn reached<T: Ord + Copy + Default>(
        &self,
        voters: impl Iterator<Item = ServerId>,
        value_of: impl Fn(ServerId) -> T,
    ) -> T {
        if self.is_empty() {
            return reached_by_majority(voters.map(value_of));
        }
        let values: BTreeMap<ServerId, T> = voters.map(|id| (id, value_of(id))).collect();
        reached_by_majority(self.members.values().filter_map(|group| self.reached_in_group(group, &values)))
    }

    /// The highest value that more than half of a group's weight has reached. `None` for a group without weight, which
    /// does not count as a group.
    ///
    /// As in Apache, the weight of a server that is no voter counts towards the group's total, and reaches nothing.
    fn reached_in_group<T: Ord + Copy + Default>(
        &self,
        group: &BTreeSet<ServerId>,
        values: &BTreeMap<ServerId, T>,
    ) -> Option<T> {
        let weigh = |id: &ServerId| (values.get(id).copied().unwrap_or_default(), u128::from(self.weight_of(*id)));
        let mut weighed: Vec<(T, u128)> = group.iter().map(weigh).collect();
        weighed.sort_unstable_by(|a, b| b.cmp(a));
        let total: u128 = weighed.iter().map(|(_, weight)| weight).sum();
        let mut so_far = 0;
        for (value, weight) in weighed {
            so_far += weight;
            if so_far > total / 2 {
                return Some(value);
            }
        }
        None
    }
}

/// The highest value that more than half of the values reach.
fn reached_by_majority<T: Ord + Copy + Default>(values: impl Iterator<Item = T>) -> T {
    let mut values: Vec<T> = values.collect();
    values.sort_unstable_by(|a, b| b.cmp(a));
    values.get(values.len() / 2).copied().unwrap_or_default()
}

/// The lines as Apache prints them, each with its line end.
impl fmt::Display for Groups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (group, members) in &self.members {
            let ids: Vec<String> = members.iter().map(ServerId::to_string).collect();
            writeln!(f, "group.{group}={}", ids.join(":"))?;
        }
        let weighed: BTreeSet<&ServerId> = self.members.values().flatten().chain(self.weights.keys()).collect();
        for id in weighed {
            writeln!(f, "weight.{id}={}", self.weight_of(*id))?;
        }
        Ok(())
    }
}

/// A membership's voters and their groups, without their addresses: all that it takes to tell a quorum.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Voters {
    pub(crate) ids: BTreeSet<ServerId>,
    pub(crate) groups: Groups,
}

impl Voters {
    /// Stands in the place of the number of ids, and says that the groups come first. Voters without groups are encoded
    /// as a plain list, which is what ledgers from before groups hold.
    const HAS_GROUPS: i32 = -2;

    pub fn ids(&self) -> impl Iterator<Item = ServerId> {
        self.ids.iter().copied()
    }

    pub fn contains(&self, id: ServerId) -> bool {
        self.ids.contains(&id)
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub fn is_only(&self, id: ServerId) -> bool {
        self.ids().eq([id])
    }

    /// The highest value that a quorum has reached, given each voter's value.
    pub fn reached<T: Ord + Copy + Default>(&self, value_of: impl Fn(ServerId) -> T) -> T {
        self.groups.reached(self.ids(), value_of)
    }

    /// Whether the voters that agree make a quorum.
    pub fn agree(&self, agrees: impl Fn(ServerId) -> bool) -> bool {
        self.reached(agrees)
    }
}

/// Voters of which any majority is a quorum.
impl FromIterator<ServerId> for Voters {
    fn from_iter<I: IntoIterator<Item = ServerId>>(ids: I) -> Self {
        Self { ids: ids.into_iter().collect(), groups: Groups::default() }
    }
}

impl Encode for Voters {
    fn encode(&self, out: &mut Vec<u8>) {
        if !self.groups.is_empty() {
            out.put(Self::HAS_GROUPS).put(&*self.groups.to_string());
        }
        out.put(&Vec::from_iter(&self.ids)[..]);
    }
}

impl Decode<'_> for Voters {
    fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let mut groups = Groups::default();
        if input.clone().get::<i32>()? == Self::HAS_GROUPS {
            let _marker: i32 = input.get()?;
            for line in input.get::<&str>()?.lines() {
                let outcome = line.split_once('=').and_then(|(key, value)| groups.read_line(key, value));
                outcome.ok_or(DecodeError::Invalid("groups"))?;
            }
        }
        Ok(Self { ids: input.get::<Vec<_>>()?.into_iter().collect(), groups })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Membership;

    fn membership(servers: u64, groups: &str) -> Result<Membership, MembershipError> {
        let lines: String = (1..=servers).map(|id| format!("server.{id}=h{id}:1:2\n")).collect();
        format!("{lines}{}", groups.replace(' ', "\n")).parse()
    }

    fn is_quorum(membership: &Membership, ids: &[u64]) -> bool {
        membership.voter_set().agree(|id| ids.contains(&id.0))
    }

    #[test]
    fn a_quorum_carries_more_than_half_of_the_groups() {
        let three_sites = membership(9, "group.1=1:2:3 group.2=4:5:6 group.3=7:8:9").unwrap();
        assert!(is_quorum(&three_sites, &[1, 2, 4, 5]));
        assert!(!is_quorum(&three_sites, &[1, 2, 3, 4, 7]));
        assert_eq!(three_sites.reached(|id| id.0), 5);
    }

    #[test]
    fn a_group_is_carried_by_more_than_half_of_its_weight() {
        let weighted = membership(3, "group.1=1:2:3 weight.1=2").unwrap();
        assert!(is_quorum(&weighted, &[1, 3]));
        assert!(!is_quorum(&weighted, &[1]) && !is_quorum(&weighted, &[2, 3]));
    }

    #[test]
    fn a_server_or_a_group_without_weight_does_not_count() {
        let remote_site = membership(5, "group.1=1:2:3 group.2=4:5 weight.4=0 weight.5=0").unwrap();
        assert!(is_quorum(&remote_site, &[1, 2]));
        assert!(remote_site.voters().map(|id| id.0).eq([1, 2, 3]) && !remote_site.is_voter(ServerId(4)));
    }

    #[test]
    fn any_two_quorums_share_a_voter() {
        for groups in ["group.1=1:2 group.2=3:4 group.3=5:6 weight.1=2", "group.1=1:2:3:4 group.2=5:6 weight.5=0"] {
            let voters = membership(6, groups).unwrap().voter_set();
            let quorums: Vec<u64> = (0..1 << 7).filter(|set| voters.agree(|id| set >> id.0 & 1 == 1)).collect();
            assert!(!quorums.is_empty() && quorums.iter().all(|one| quorums.iter().all(|other| one & other != 0)));
        }
    }

    #[test]
    fn groups_that_could_not_work_are_refused() {
        assert_eq!(membership(3, "group.1=1:2"), Err(MembershipError::InNoGroup(ServerId(3))));
        assert_eq!(membership(2, "weight.1=2"), Err(MembershipError::InNoGroup(ServerId(1))));
        assert_eq!(membership(2, "group.1=1:2 group.2=2"), Err(MembershipError::InSeveralGroups(ServerId(2))));
        assert_eq!(membership(1, "group.1=1 weight.1=0"), Err(MembershipError::NoVoter));
        assert_eq!(membership(1, "group.1=1:7"), Err(MembershipError::NoQuorum));
        assert!(membership(2, "group.1=1:2 weight.1=-1").is_err());
    }

    #[test]
    fn groups_survive_printing_and_encoding() {
        let weighted = membership(2, "group.5=2:1 weight.2=3").unwrap();
        assert!(weighted.to_string().ends_with("group.5=1:2\nweight.1=1\nweight.2=3\nversion=0"));
        assert_eq!(weighted.to_string().parse(), Ok(weighted.clone()));
        assert_eq!(Reader::new(Vec::new().put(weighted.voter_set())).get(), Ok(weighted.voter_set()));

        let plain = membership(2, "").unwrap().voter_set();
        assert_eq!(Vec::new().put(plain), Vec::new().put(&[ServerId(1), ServerId(2)][..]));
    }
}
