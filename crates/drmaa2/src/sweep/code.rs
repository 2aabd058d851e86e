//! Which words of a command an interpreter would run as code.

use crate::values::Bytes;

const SHELLS: [&str; 8] = ["sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish"];
/// Other programs, each with the letters of its options that take code, and of those that take another value. They may
/// have a version after their name.
const INTERPRETERS: [(&str, &str, &str); 10] = [
    ("python", "c", "WX"),
    ("perl", "eE", "I"),
    ("ruby", "e", "ICr"),
    ("node", "ep", "r"),
    ("julia", "eE", "tpLJ"),
    ("R", "e", "dg"),
    ("Rscript", "e", ""),
    ("env", "S", "uC"),
    ("flock", "c", "wE"),
    ("su", "c", "sg"),
];

/// Their positions. An interpreter counts anywhere in the command, as after `srun` or `time`.
pub fn positions(command: &[Bytes]) -> Vec<usize> {
    let words: Vec<_> = command.iter().map(|word| String::from_utf8_lossy(&word.0)).collect();
    let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
    let of_program = |position: usize| {
        let name =
            words[position].rsplit('/').next()?.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        let (first, arguments) = (position + 1, &words[position + 1..]);
        let found = match INTERPRETERS.iter().find(|(known, ..)| *known == name) {
            Some((_, letters, valued)) => {
                after_options(arguments, letters, valued, usize::from(name == "flock" || name == "su"))
            }
            None if SHELLS.contains(&name) => shell_text(arguments).into_iter().collect(),
            None => return None,
        };
        Some(found.into_iter().map(move |at| first + at))
    };
    (0..words.len()).filter_map(of_program).flatten().collect()
}

/// The letters of a word such as `-lc`.
fn short_options(word: &str) -> &str {
    word.strip_prefix(['-', '+'])
        .filter(|rest| rest.chars().all(|c| c.is_ascii_alphabetic()))
        .unwrap_or_default()
}

/// A shell's first operand, if an option before it is `-c`.
fn shell_text(arguments: &[&str]) -> Option<usize> {
    let (mut position, mut has_text) = (0, false);
    while arguments.get(position)?.starts_with(['-', '+']) {
        let letters = short_options(arguments[position]);
        has_text |= letters.contains('c');
        position += 1 + letters.matches(['o', 'O']).count();
    }
    has_text.then_some(position)
}

/// The values of the options with these letters. The options end after `operands` other words.
fn after_options(arguments: &[&str], letters: &str, valued: &str, mut operands: usize) -> Vec<usize> {
    let (mut found, mut position) = (Vec::new(), 0);
    while let Some(word) = arguments.get(position) {
        if short_options(word).ends_with(|c| letters.contains(c)) || *word == "--eval" {
            position += 1;
            found.extend(arguments.get(position).map(|_| position));
        } else if short_options(word).ends_with(|c| valued.contains(c)) {
            position += 1;
        } else if !word.starts_with('-') {
            let Some(left) = operands.checked_sub(1) else { break };
            operands = left;
        }
        position += 1;
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_told_from_arguments() {
        for line in [
            "sh -c CODE x",
            "srun /bin/bash -l -c -o pipefail CODE",
            "bash -co pipefail -- CODE",
            "bash run.sh -c x",
            "bash -e",
            "python3.11 -u -c CODE x",
            "python fit.py -c x",
            "python3 -W ignore -c CODE",
            "Rscript -e CODE -e CODE x",
            "perl -ne CODE x",
            "flock lock -c CODE",
            "env A=1 sh -c CODE",
            "./sim -c x -e x",
        ] {
            let words: Vec<Bytes> = line.split(' ').map(Into::into).collect();
            let marked: Vec<_> = (0..words.len()).filter(|position| words[*position].0 == b"CODE").collect();
            assert_eq!(positions(&words), marked, "{line}");
        }
    }
}
