//! Slurm's short form for lists of hosts, such as `n[1-3,07],gpu[1-2]-ib`.

use std::collections::{BTreeMap, BTreeSet};

/// The most hosts in one list.
const MAX_HOSTS: usize = 1 << 20;

/// The names in order. `None` if the text is malformed or stands for too many.
pub fn expand(list: &str) -> Option<Vec<String>> {
    let mut in_brackets = false;
    let items = list.split(|c| {
        in_brackets = (in_brackets || c == '[') && c != ']';
        c == ',' && !in_brackets
    });
    let mut hosts = Vec::new();
    for item in items.filter(|item| !item.is_empty()) {
        hosts.extend(expand_item(item, MAX_HOSTS - hosts.len())?);
    }
    Some(hosts)
}

fn expand_item(mut item: &str, room: usize) -> Option<Vec<String>> {
    let mut names = vec![String::new()];
    while let Some((text, rest)) = item.split_once('[') {
        let (ranges, rest) = rest.split_once(']')?;
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (width, first, last) = (first.len(), first.parse::<u32>().ok()?, last.parse::<u32>().ok()?);
            let count = numbers.len() + last.checked_sub(first)? as usize + 1;
            if count * names.len() > room || names[0].len() + text.len() + width > 255 {
                return None;
            }
            numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
        }
        names = names
            .iter()
            .flat_map(|name| numbers.iter().map(move |number| format!("{name}{text}{number}")))
            .collect();
        item = rest;
    }
    (room > 0 && item.len() <= 255 && !item.contains(']'))
        .then(|| names.into_iter().map(|name| name + item).collect())
}

/// The short form of a set of names, which keeps a large cluster's within one argument's length.
pub fn fold(hosts: &[String]) -> String {
    // Numbers by the text before them and their count of digits.
    let mut numbered: BTreeMap<(&str, usize), BTreeSet<u32>> = BTreeMap::new();
    let mut items = Vec::new();
    for host in hosts {
        let (prefix, digits) = host.split_at(host.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        match digits.parse() {
            Ok(number) => _ = numbered.entry((prefix, digits.len())).or_default().insert(number),
            Err(_) => items.push(host.clone()),
        }
    }
    for ((prefix, width), numbers) in numbered {
        let numbers: Vec<_> = numbers.into_iter().collect();
        let range = |run: &[u32]| match run {
            [first, .., last] => format!("{first:0width$}-{last:0width$}"),
            _ => format!("{:0width$}", run[0]),
        };
        let ranges: Vec<_> = numbers.chunk_by(|a, b| a + 1 == *b).map(range).collect();
        items.push(format!("{prefix}[{}]", ranges.join(",")));
    }
    items.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folding() {
        let hosts = expand("n[8-11],n07,login,r1c[3,5]").unwrap();
        assert_eq!(fold(&hosts), "login,n[8-9],n[07,10-11],r1c[3,5]");
    }

    #[test]
    fn lists() {
        assert_eq!(
            expand("n[1-2,09-10],a,r[1-2]c[3-4]x").unwrap().join(" "),
            "n1 n2 n09 n10 a r1c3x r1c4x r2c3x r2c4x"
        );
        assert_eq!(expand(""), Some(vec![]));
        assert_eq!(
            ["n[1", "n1]", "n[2-1]", "n[]", "n[0-4000000000]", "a[0-9999]b[0-9999]"].map(expand),
            [const { None }; 6]
        );
    }
}
