//! `sbatch`'s file name patterns, such as `out-%A_%3a`.

use super::{Piece, Text};

/// The letters that may follow `%` and a width.
const FIELDS: &[u8] = b"AaJjNnstux";
const MAX_WIDTH: usize = 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Token {
    Byte(u8),
    /// A number is padded with zeros to `width`.
    Field {
        letter: u8,
        width: usize,
    },
}

/// Reads a pattern as Slurm does. A backslash anywhere turns the fields off, and quotes the next byte.
pub fn tokens(mut pattern: &[u8]) -> Vec<Token> {
    let (mut tokens, is_literal) = (Vec::new(), pattern.contains(&b'\\'));
    while let Some(&byte) = pattern.split_off_first() {
        let digits = pattern.iter().take_while(|byte| byte.is_ascii_digit()).count();
        match (byte, pattern.get(digits).copied()) {
            (b'\\', _) => tokens.extend(pattern.split_off_first().copied().map(Token::Byte)),
            (b'%', Some(b'%')) if !is_literal && digits == 0 => {
                tokens.push(Token::Byte(b'%'));
                pattern = &pattern[1..];
            }
            (b'%', Some(letter))
                if !is_literal && (FIELDS.contains(&letter) || (letter, digits) == (b'b', 0)) =>
            {
                let width = String::from_utf8_lossy(&pattern[..digits]).parse().unwrap_or(0);
                tokens.push(Token::Field { letter, width: width.min(MAX_WIDTH) });
                pattern = &pattern[digits + 1..];
            }
            _ => tokens.push(Token::Byte(byte)),
        }
    }
    tokens
}

fn map_literals(text: &Text, change: impl Fn(&[u8]) -> Vec<u8>) -> Text {
    let piece = |piece: &Piece| {
        if let Piece::Literal(bytes) = piece { Piece::Literal(change(bytes)) } else { piece.clone() }
    };
    Text(text.0.iter().map(piece).collect())
}

/// The pattern that stands for exactly this text, if that has no backslash.
pub fn escape(text: &Text) -> Text {
    map_literals(text, |bytes| bytes.split(|&byte| byte == b'%').collect::<Vec<_>>().join(&b"%%"[..]))
}

/// Splits a path before its last component, if that has a `%` and neither folder's placeholder. In the component,
/// each `%` that starts no field is escaped, since releases differ in what they make of one.
pub fn split_off_file_name(path: &Text) -> Option<(Text, Text)> {
    let last_slash = |(position, piece): (usize, &Piece)| match piece {
        Piece::Literal(bytes) => Some((position, bytes.iter().rposition(|&byte| byte == b'/')? + 1)),
        _ => None,
    };
    let (position, offset) = path.0.iter().enumerate().rev().find_map(last_slash).unwrap_or((0, 0));
    let (mut folder, mut name) = (Text(path.0[..position].into()), Text(path.0[position..].into()));
    if let Some(Piece::Literal(bytes)) = name.0.first_mut().filter(|_| offset > 0) {
        folder.0.push(Piece::Literal(bytes.drain(..offset).collect()));
    }
    if name.has(&Piece::Home) || name.has(&Piece::WorkDir) || !name.has_byte(b'%') {
        return None;
    }
    let written = |token| match token {
        Token::Byte(b'%') => b"%%".into(),
        Token::Byte(byte) => vec![byte],
        Token::Field { letter, width: 0 } => vec![b'%', letter],
        Token::Field { letter, width } => format!("%{width}{}", char::from(letter)).into_bytes(),
    };
    Some((folder, map_literals(&name, |bytes| tokens(bytes).into_iter().flat_map(written).collect())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_component_is_a_pattern() {
        let split = |path: &str| {
            let path = Text::parse(path.as_bytes(), &[("<i>", Piece::Index), ("<w>", Piece::WorkDir)]);
            split_off_file_name(&path).map(|(folder, name)| {
                format!("{} {}", folder.for_task(1).display(), name.for_task(1).display())
            })
        };
        assert_eq!(split("/a%j/<i>/log-%A_%03a").unwrap(), "/a%j/1/ log-%A_%3a");
        assert_eq!(split("100%<i>%q%%%20b%").unwrap(), " 100%%1%%q%%%%20b%%");
        assert_eq!(["/a%j/log", "/a%j/", "<w>%j", ""].map(split), [const { None }; 4]);
    }
}
