//! `--constraint`: names joined by `&` (or `,`) and `|`, with parentheses.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

const MAX_DEPTH: usize = 8;
const MAX_ALTERNATIVES: usize = 64;
const MAX_LENGTH: usize = 4096;

/// Sets of requirements, of which a worker must have one whole. With no sets, any worker will do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Constraint(Vec<BTreeSet<String>>);

impl Constraint {
    /// Operators apply from left to right, as in Slurm. Gives `None` for bad syntax, past a limit, and for
    /// the counts and brackets that concern jobs of several nodes.
    pub fn parse(mut text: &str) -> Option<Self> {
        if text.is_empty() {
            return Some(Self::default());
        }
        let alternatives = (text.len() <= MAX_LENGTH).then(|| expression(&mut text, 0))??;
        text.is_empty().then_some(Self(alternatives))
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

fn expression(text: &mut &str, depth: usize) -> Option<Vec<BTreeSet<String>>> {
    let mut alternatives = operand(text, depth)?;
    loop {
        if let Some(rest) = text.strip_prefix(['&', ',']) {
            *text = rest;
            alternatives = both(&alternatives, &operand(text, depth)?)?;
        } else if let Some(rest) = text.strip_prefix('|') {
            *text = rest;
            alternatives.extend(operand(text, depth)?);
        } else {
            return (alternatives.len() <= MAX_ALTERNATIVES).then_some(alternatives);
        }
    }
}

fn operand(text: &mut &str, depth: usize) -> Option<Vec<BTreeSet<String>>> {
    if let Some(rest) = text.strip_prefix('(').filter(|_| depth < MAX_DEPTH) {
        *text = rest;
        let inner = expression(text, depth + 1)?;
        *text = text.strip_prefix(')')?;
        return Some(inner);
    }
    let end = text.find(|c: char| "&,|()[]*!".contains(c) || c.is_whitespace()).unwrap_or(text.len());
    let (name, rest) = text.split_at(end);
    *text = rest;
    (!name.is_empty()).then(|| vec![BTreeSet::from([name.to_owned()])])
}

/// In `sbatch`'s syntax.
impl fmt::Display for Constraint {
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
            assert_eq!(Constraint::parse(text).unwrap().is_met_by(&capabilities), is_met, "{text}");
        }
    }

    #[test]
    fn what_is_left_reads_as_a_constraint() {
        let constraint = Constraint::parse("(a|b)&c&tag").unwrap();
        assert_eq!(constraint.without(|name| name == "tag").to_string(), "(a&c)|(b&c)");
        assert!(constraint.without(|name| name != "b").is_empty());
    }

    #[test]
    fn bad_and_huge_expressions_are_refused() {
        let (deep, wide) = (format!("{}a{}", "(".repeat(9), ")".repeat(9)), ["(a|b)"; 7].join("&"));
        for text in ["a&", "|a", "(a", "a)", "a b", "a*2", "[a|b]", &deep, &wide, &"a".repeat(5000)] {
            assert_eq!(Constraint::parse(text), None, "{text}");
        }
    }
}
