use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Piece {
    Literal(Vec<u8>),
    /// The user's home directory.
    Home,
    /// The job's working directory.
    WorkDir,
    /// The task's index in its array; 0 outside one.
    Index,
}

/// A path or an argument: literal bytes, with placeholders between them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Text(pub Vec<Piece>);

impl Text {
    /// Splits `text` at an API's own spellings of the placeholders.
    pub fn parse(text: &[u8], spellings: &[(&str, Piece)]) -> Self {
        let (mut parsed, mut rest) = (Self::default(), text);
        while !rest.is_empty() {
            let found = spellings.iter().find(|(spelling, _)| rest.starts_with(spelling.as_bytes()));
            let length = match found {
                Some((spelling, piece)) => {
                    parsed.0.push(piece.clone());
                    spelling.len()
                }
                None => {
                    let may_start_one = |byte: &u8| {
                        spellings.iter().any(|(spelling, _)| spelling.as_bytes().first() == Some(byte))
                    };
                    let length =
                        rest[1..].iter().position(may_start_one).map_or(rest.len(), |position| position + 1);
                    parsed.push_literal(&rest[..length]);
                    length
                }
            };
            rest = &rest[length..];
        }
        parsed
    }

    fn push_literal(&mut self, bytes: &[u8]) {
        match self.0.last_mut() {
            Some(Piece::Literal(last)) => last.extend_from_slice(bytes),
            _ if bytes.is_empty() => {}
            _ => self.0.push(Piece::Literal(bytes.into())),
        }
    }

    fn append(&mut self, pieces: &[Piece]) {
        for piece in pieces {
            match piece {
                Piece::Literal(bytes) => self.push_literal(bytes),
                placeholder => self.0.push(placeholder.clone()),
            }
        }
    }

    /// The text with `value` wherever it had `placeholder`.
    pub fn replace(&self, placeholder: &Piece, value: &Text) -> Self {
        let mut replaced = Self::default();
        for piece in &self.0 {
            replaced.append(if piece == placeholder { &value.0 } else { std::slice::from_ref(piece) });
        }
        replaced
    }

    /// The path itself if it is absolute, else below `folder`.
    pub fn below(&self, folder: &Text) -> Self {
        if matches!(self.0.first(), Some(Piece::Literal(bytes)) if bytes.starts_with(b"/")) {
            return self.clone();
        }
        let mut joined = folder.clone();
        if !folder.ends_with_slash() {
            joined.push_literal(b"/");
        }
        joined.append(&self.0);
        joined
    }

    pub fn ends_with_slash(&self) -> bool {
        matches!(self.0.last(), Some(Piece::Literal(bytes)) if bytes.ends_with(b"/"))
    }

    pub fn has(&self, placeholder: &Piece) -> bool {
        self.0.contains(placeholder)
    }

    pub fn has_byte(&self, wanted: u8) -> bool {
        self.bytes().any(|byte| byte == wanted)
    }

    /// Every literal byte, in order.
    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        let literals = self
            .0
            .iter()
            .filter_map(|piece| if let Piece::Literal(bytes) = piece { Some(bytes) } else { None });
        literals.flatten().copied()
    }

    /// The text for one task, once the directories have been replaced.
    pub fn for_task(&self, index: u32) -> OsString {
        let mut bytes = Vec::new();
        for piece in &self.0 {
            match piece {
                Piece::Literal(literal) => bytes.extend_from_slice(literal),
                Piece::Index => bytes.extend_from_slice(index.to_string().as_bytes()),
                Piece::Home | Piece::WorkDir => {}
            }
        }
        OsString::from_vec(bytes)
    }
}

/// Literal text, whatever it holds.
impl<T: AsRef<OsStr>> From<T> for Text {
    fn from(text: T) -> Self {
        Self::parse(text.as_ref().as_bytes(), &[])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replaced_value_is_not_searched_again() {
        let text = Text::parse(b"<h>/out<i>.<i", &[("<h>", Piece::Home), ("<i>", Piece::Index)]);
        assert_eq!(text.replace(&Piece::Home, &"/u/<i>".into()).for_task(7), "/u/<i>/out7.<i");
    }

    #[test]
    fn only_relative_paths_are_joined() {
        assert_eq!(Text::from("a").below(&"/w".into()), "/w/a".into());
        assert_eq!(Text::from("a").below(&"/".into()), "/a".into());
        assert_eq!(Text::from("/a").below(&"/w".into()), "/a".into());
    }
}
