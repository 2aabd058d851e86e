//! The syntax of slurm-drmaa's configuration files: `key: value` pairs with commas between them.

use std::fmt;

use crate::error::{Error, ErrorKind, Result, quoted};

const MAX_DEPTH: usize = 16;

/// A file, a line and a column, both counted from 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    source: std::sync::Arc<str>,
    line: usize,
    column: usize,
}

impl Place {
    pub fn error(&self, why: impl fmt::Display) -> Error {
        ErrorKind::Configuration.because(format!("{}:{}:{}: {why}", self.source, self.line, self.column))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Value {
    /// A number, a bare word or a quoted string.
    Text(String),
    Pairs(Vec<Pair>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pair {
    pub key: String,
    value: Value,
    /// Where the value starts.
    pub place: Place,
}

impl Pair {
    /// An error that says what the value should have been.
    pub fn must_be(&self, what: &str) -> Error {
        let found = if let Value::Text(text) = &self.value { quoted(text) } else { "{ ... }".into() };
        self.place.error(format!("{} must be {what}, not {found}", self.key))
    }

    pub fn text(&self) -> Result<&str> {
        if let Value::Text(text) = &self.value {
            Ok(text)
        } else {
            Err(self.must_be("a word or a quoted string"))
        }
    }

    pub fn pairs(&self) -> Result<&[Pair]> {
        if let Value::Pairs(pairs) = &self.value {
            Ok(pairs)
        } else {
            Err(self.must_be("{ name: value, ... }"))
        }
    }

    pub fn number(&self, least: u32) -> Result<u32> {
        let number = self.text().ok().and_then(|text| text.parse().ok()).filter(|&number| number >= least);
        number.ok_or_else(|| self.must_be(&format!("a whole number from {least} to {}", u32::MAX)))
    }

    pub fn switch(&self) -> Result<bool> {
        match self.text().unwrap_or_default().to_ascii_lowercase().as_str() {
            "yes" | "true" | "on" => Ok(true),
            "no" | "false" | "off" => Ok(false),
            _ => self.number(0).map(|number| number > 0).map_err(|_| self.must_be("0 or 1")),
        }
    }
}

/// Reads a whole file. `source` names it in errors.
pub fn parse(text: &str, source: &str) -> Result<Vec<Pair>> {
    let place = Place { source: source.into(), line: 1, column: 1 };
    let mut parser = Parser { rest: text.strip_prefix('\u{feff}').unwrap_or(text), place };
    let pairs = if parser.peek() == Some('{') { parser.braced(0)? } else { parser.pairs(0)? };
    match parser.peek() {
        None => Ok(pairs),
        Some(_) => Err(parser.expected("the end of the file")),
    }
}

struct Parser<'a> {
    rest: &'a str,
    place: Place,
}

impl<'a> Parser<'a> {
    fn advance(&mut self, length: usize) -> &'a str {
        let (passed, rest) = self.rest.split_at(length);
        for character in passed.chars() {
            let Place { line, column, .. } = &mut self.place;
            (*line, *column) = if character == '\n' { (*line + 1, 1) } else { (*line, *column + 1) };
        }
        self.rest = rest;
        passed
    }

    fn advance_to(&mut self, stop: impl Fn(char) -> bool) -> &'a str {
        self.advance(self.rest.find(stop).unwrap_or(self.rest.len()))
    }

    /// The next character that is neither blank nor in a comment.
    fn peek(&mut self) -> Option<char> {
        loop {
            self.advance_to(|c| !c.is_whitespace());
            if !self.rest.starts_with('#') {
                return self.rest.chars().next();
            }
            self.advance_to(|c| c == '\n' || c == '\r');
        }
    }

    fn take(&mut self, mark: char) -> bool {
        self.peek() == Some(mark) && !self.advance(1).is_empty()
    }

    fn expected(&mut self, what: &str) -> Error {
        let found = match self.peek() {
            Some(_) => quoted(self.rest.split_whitespace().next().unwrap_or_default()),
            None => "the end of the file".into(),
        };
        self.place.error(format!("expected {what}, found {found}"))
    }

    fn braced(&mut self, depth: usize) -> Result<Vec<Pair>> {
        if depth > MAX_DEPTH {
            return Err(self.place.error(format!("braces are nested deeper than the limit of {MAX_DEPTH}")));
        }
        self.take('{');
        let pairs = self.pairs(depth)?;
        if self.take('}') { Ok(pairs) } else { Err(self.expected("'}'")) }
    }

    fn pairs(&mut self, depth: usize) -> Result<Vec<Pair>> {
        let mut pairs = Vec::new();
        while !matches!(self.peek(), None | Some('}')) {
            let key = self.word("a key")?;
            if !self.take(':') {
                return Err(self.expected(&format!("':' after {}", quoted(&key))));
            }
            let (nested, place) = (self.peek() == Some('{'), self.place.clone());
            let value = if nested {
                Value::Pairs(self.braced(depth + 1)?)
            } else {
                Value::Text(self.word("a value")?)
            };
            pairs.push(Pair { key, value, place });
            if !self.take(',') && !matches!(self.peek(), None | Some('}')) {
                return Err(self.expected("',' between pairs"));
            }
        }
        Ok(pairs)
    }

    fn word(&mut self, what: &str) -> Result<String> {
        match self.peek() {
            Some(quote @ ('"' | '\'')) => {
                let length = self.rest[1..]
                    .find(quote)
                    .ok_or_else(|| self.place.error("this quote is never closed"))?;
                Ok(self.advance(length + 2)[1..=length].into())
            }
            Some('\u{2018}' | '\u{2019}' | '\u{201c}' | '\u{201d}') => {
                Err(self.expected("a straight quote, \" or '"))
            }
            None | Some(':' | ',' | '{' | '}') => Err(self.expected(what)),
            Some(_) => Ok(self.advance_to(|c| c.is_whitespace() || ":,{}#".contains(c)).into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flat(pairs: &[Pair]) -> String {
        let show = |pair: &Pair| match &pair.value {
            Value::Text(text) => format!("{}={text}", pair.key),
            Value::Pairs(pairs) => format!("{}({})", pair.key, flat(pairs)),
        };
        pairs.iter().map(show).collect::<Vec<_>>().join(";")
    }

    #[test]
    fn every_way_to_write_one_file() {
        for text in [
            "a: 1, b: {c: '-x #y', \"d e\": word}",
            "{a:1,b:{c:\"-x #y\",'d e':word,},}",
            "\u{feff}# note\r\n\r\na: 1,# one\r\nb: {\r\n  c: '-x #y',\r\n  'd e': word# two\r\n},\r\n",
        ] {
            assert_eq!(flat(&parse(text, "f").unwrap()), "a=1;b(c=-x #y;d e=word)");
        }
        assert_eq!(parse("# nothing", "f"), Ok(vec![]));
    }

    #[test]
    fn errors_name_the_place_and_the_cause() {
        for (text, message) in [
            ("a: 1\nb: 2", "f:2:1: expected ',' between pairs, found \"b:\""),
            ("é: 1, b = 2", "f:1:9: expected ':' after \"b\", found \"=\""),
            ("a: {b: 1", "f:1:9: expected '}', found the end of the file"),
            ("a:\n  'x", "f:2:3: this quote is never closed"),
            ("a: ,", "f:1:4: expected a value, found \",\""),
            ("a: 1 }", "f:1:6: expected the end of the file, found \"}\""),
            ("a: “x”", "f:1:4: expected a straight quote, \" or ', found \"“x”\""),
        ] {
            assert_eq!(parse(text, "f").unwrap_err().message, message);
        }
        assert!(parse(&"a:{".repeat(100_000), "f").unwrap_err().message.contains("limit of 16"));
    }
}
