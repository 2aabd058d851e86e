//! The expressions of `sbatch --constraint`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// The longest expression, in bytes. As in Slurm, only parentheses nest, and only inside brackets.
pub const MAX_LENGTH: usize = 4096;

/// Which features a machine needs to take part in a job. The default admits every machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Constraint(Vec<(Operator, Term)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Operator {
    And,
    Or,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Term {
    Feature(String),
    Group(Constraint),
}

impl Constraint {
    /// `None` if the text is malformed.
    pub fn parse(text: &str) -> Option<Self> {
        if text.is_empty() {
            return Some(Self::default());
        }
        let mut rest = text;
        (text.len() <= MAX_LENGTH).then(|| Self::read(&mut rest, None))?
    }

    /// Reads terms up to and including `closer`, or to the end.
    fn read(rest: &mut &str, closer: Option<char>) -> Option<Self> {
        let (mut terms, mut operator) = (Vec::new(), Operator::And);
        loop {
            let term = if let Some(inside) = rest.strip_prefix('[').filter(|_| closer.is_none()) {
                *rest = inside;
                Term::Group(Self::read(rest, Some(']'))?)
            } else if let Some(inside) = rest.strip_prefix('(').filter(|_| closer != Some(')')) {
                *rest = inside;
                Term::Group(Self::read(rest, Some(')'))?)
            } else {
                Term::Feature(take_while(rest, |c| !"&,|*[]()".contains(c))?.into())
            };
            terms.push((operator, term));
            // `a*2` asks for two such machines among the job's. Each of them has to have the feature.
            if let Some(count) = rest.strip_prefix('*').filter(|_| closer != Some(')')) {
                *rest = count;
                take_while(rest, |c| c.is_ascii_digit())?;
            }
            let mut chars = rest.chars();
            let next = chars.next();
            *rest = chars.as_str();
            operator = match next {
                _ if next == closer => return Some(Self(terms)),
                // `[a*1&b*2]` asks for some machines of each kind, so one machine needs either.
                Some('&' | ',') if closer == Some(']') => Operator::Or,
                Some('&' | ',') => Operator::And,
                Some('|') => Operator::Or,
                _ => return None,
            };
        }
    }

    /// Sets of features, of which a machine needs one whole. `None` if there are more than `most` sets.
    pub fn alternatives(&self, most: usize) -> Option<Vec<BTreeSet<String>>> {
        self.0.iter().try_fold(vec![BTreeSet::new()], |so_far, (operator, term)| {
            let own = match term {
                Term::Feature(name) => vec![BTreeSet::from([name.clone()])],
                Term::Group(inner) => inner.alternatives(most)?,
            };
            let all: Vec<_> = match operator {
                Operator::And => {
                    so_far.iter().flat_map(|one| own.iter().map(move |other| one | other)).collect()
                }
                Operator::Or => [so_far, own].concat(),
            };
            (all.len() <= most).then_some(all)
        })
    }

    /// As in Slurm, `&` and `|` bind equally and are read from left to right.
    pub fn matches(&self, features: &[impl AsRef<str>]) -> bool {
        self.0.iter().fold(true, |so_far, (operator, term)| {
            let holds = || match term {
                Term::Feature(name) => features.iter().any(|feature| feature.as_ref() == name),
                Term::Group(inner) => inner.matches(features),
            };
            match operator {
                Operator::And => so_far && holds(),
                Operator::Or => so_far || holds(),
            }
        })
    }
}

/// Takes a prefix that is not empty.
fn take_while<'a>(rest: &mut &'a str, wanted: impl Fn(char) -> bool) -> Option<&'a str> {
    let taken;
    (taken, *rest) = rest.split_at(rest.find(|c| !wanted(c)).unwrap_or(rest.len()));
    (!taken.is_empty()).then_some(taken)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn meanings() {
        let machines: [&[&str]; 4] = [&[], &["a"], &["a", "b"], &["c"]];
        for (text, matched) in [
            ("", "1111"),
            ("a", "0110"),
            ("A", "0000"),
            ("a&b", "0010"),
            ("a,b", "0010"),
            ("b|c", "0011"),
            ("c|a&b", "0010"),
            ("c|(a&b)", "0011"),
            ("a&[b|c]", "0010"),
            ("[(a&b)*1&c*2]", "0011"),
            ("a*2", "0110"),
        ] {
            let constraint = Constraint::parse(text).unwrap();
            let found = machines.map(|features| if constraint.matches(features) { "1" } else { "0" });
            assert_eq!(found.concat(), matched, "{text}");
            let sets = constraint.alternatives(2).unwrap();
            for features in machines {
                let has_one = sets.iter().any(|set| set.iter().all(|name| features.contains(&name.as_str())));
                assert_eq!(has_one, constraint.matches(features), "{text}");
            }
        }
        assert_eq!(Constraint::parse("(a|b)&(c|d)").unwrap().alternatives(3), None);
    }

    #[test]
    fn malformed() {
        for text in ["a&", "|a", "(a", "a)", "[a", "((a))", "[[a]]", "([a])", "a*", "(a*2)", "a(b)", "()"] {
            assert_eq!(Constraint::parse(text), None, "{text}");
        }
        assert_eq!(Constraint::parse(&"a".repeat(MAX_LENGTH + 1)), None);
    }
}
