//! `--constraint`: as sets of requirements, from which a pool can take away what it provides itself.

use std::collections::BTreeSet;
use std::fmt;

use drmaa_core::cluster;
use serde::{Deserialize, Serialize};

const MAX_ALTERNATIVES: usize = 64;

/// Sets of requirements, of which a worker must have one whole. With no sets, any worker will do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FeatureSets(Vec<BTreeSet<String>>);

impl FeatureSets {
    /// Gives `None` for bad syntax, for more than 64 alternatives, and for counts, which concern several nodes.
    pub fn parse(text: &str) -> Option<Self> {
        let expression = cluster::Constraint::parse(text).filter(|_| !text.contains('*'))?;
        Some(Self(expression.alternatives(MAX_ALTERNATIVES)?).without(|_| false))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_met_by(&self, capabilities: &BTreeSet<String>) -> bool {
        self.is_empty() || self.0.iter().any(|required| required.is_subset(capabilities))
    }

    /// What is still required of a worker that has the capabilities which `is_given` accepts.
    pub fn without(&self, is_given: impl Fn(&str) -> bool) -> Self {
        let rest =
            |required: &BTreeSet<String>| required.iter().filter(|name| !is_given(name)).cloned().collect();
        let rests: Vec<BTreeSet<String>> = self.0.iter().map(rest).collect();
        if rests.iter().any(BTreeSet::is_empty) { Self::default() } else { Self(rests) }
    }

    /// Only the alternatives that `is_possible` accepts. `None` if that leaves nothing.
    pub fn narrowed(&self, is_possible: impl Fn(&BTreeSet<String>) -> bool) -> Option<Self> {
        let kept: Vec<_> = self.0.iter().filter(|required| is_possible(required)).cloned().collect();
        (self.is_empty() || !kept.is_empty()).then_some(Self(kept))
    }

    /// Both at once. `None` past the limit on alternatives.
    pub fn and(&self, other: &Self) -> Option<Self> {
        match (self.is_empty(), other.is_empty()) {
            (true, _) => Some(other.clone()),
            (_, true) => Some(self.clone()),
            _ => both(&self.0, &other.0).map(Self),
        }
    }
}

fn both(left: &[BTreeSet<String>], right: &[BTreeSet<String>]) -> Option<Vec<BTreeSet<String>>> {
    let products = left.iter().flat_map(|one| right.iter().map(move |other| one | other));
    (left.len() * right.len() <= MAX_ALTERNATIVES).then(|| products.collect())
}

/// In `sbatch`'s syntax.
impl fmt::Display for FeatureSets {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let alternative = |required: &BTreeSet<String>| {
            let names = required.iter().map(String::as_str).collect::<Vec<_>>().join("&");
            if required.len() > 1 && self.0.len() > 1 { format!("({names})") } else { names }
        };
        out.write_str(&self.0.iter().map(alternative).collect::<Vec<_>>().join("|"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requirements_must_be_a_subset() {
        let capabilities = ["a", "b", "c"].map(String::from).into();
        for (text, is_met) in
            [("", true), ("a&c", true), ("a,d", false), ("d|b", true), ("a|b&d", false), ("a|(b&d)", true)]
        {
            assert_eq!(FeatureSets::parse(text).unwrap().is_met_by(&capabilities), is_met, "{text}");
        }
    }

    #[test]
    fn what_is_left_reads_as_a_constraint() {
        let constraint = FeatureSets::parse("(a|b)&c&tag").unwrap();
        assert_eq!(constraint.without(|name| name == "tag").to_string(), "(a&c)|(b&c)");
        assert!(constraint.without(|name| name != "b").is_empty());
    }

    #[test]
    fn bad_and_huge_expressions_are_refused() {
        let (deep, wide) = (format!("{}a{}", "(".repeat(9), ")".repeat(9)), ["(a|b)"; 7].join("&"));
        for text in ["a&", "|a", "(a", "a)", "a*2", &deep, &wide, &"a".repeat(5000)] {
            assert_eq!(FeatureSets::parse(text), None, "{text}");
        }
    }
}
