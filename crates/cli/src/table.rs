//! Aligned tables and colours for people.
//!
//! Text from here carries ANSI styles. Write it with [`print`], which drops them where stdout is no
//! terminal or `NO_COLOR` is set.

use std::fmt;
use std::io::Write;

use anstyle::{AnsiColor, Style};
use comfy_table::CellAlignment;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// The columns that output for people keeps within.
pub const WIDTH: usize = 80;

/// What a piece of text means to its reader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Heading,
    Good,
    Active,
    Warning,
    Bad,
}

impl Tone {
    pub fn paint(self, text: impl fmt::Display) -> String {
        let style = match self {
            Self::Plain => Style::new(),
            Self::Heading => Style::new().bold(),
            Self::Good => AnsiColor::Green.on_default(),
            Self::Active => AnsiColor::Cyan.on_default(),
            Self::Warning => AnsiColor::Yellow.on_default(),
            Self::Bad => AnsiColor::Red.on_default(),
        };
        format!("{style}{text}{style:#}")
    }

    pub fn cell(self, text: impl fmt::Display) -> Cell {
        Cell { text: printable(&text.to_string()), tone: self }
    }
}

/// The text with its control characters escaped, since anyone can put them in a job's name.
pub fn printable(text: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect()
}

/// The text in lines of at most `width` columns, broken after a space or a comma where there is one.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines = vec![String::new()];
    for word in printable(text).split_inclusive([' ', ',']) {
        if lines.last().is_some_and(|line| !line.is_empty() && line.width() + word.trim_end().width() > width)
        {
            lines.push(String::new());
        }
        for character in word.chars() {
            match lines.last_mut() {
                Some(line) if character == ' ' || line.width() + character.width().unwrap_or(0) <= width => {
                    line.push(character)
                }
                _ => lines.push(character.into()),
            }
        }
    }
    lines.iter().map(|line| line.trim_end().into()).collect()
}

/// The text, or as much of it as fits in `width` columns with `...` after it.
pub fn shorten(text: &str, width: usize) -> String {
    let start = printable(&text.chars().take(width + 1).collect::<String>());
    if start.width() <= width && text.chars().nth(width).is_none() {
        return start;
    }
    wrap(&start, width.saturating_sub(3).max(1)).swap_remove(0) + "..."
}

/// One line of text. Anything printable converts to a plain one; [`Tone::cell`] makes the others.
#[derive(Clone, Debug)]
pub struct Cell {
    text: String,
    tone: Tone,
}

impl<T: fmt::Display> From<T> for Cell {
    fn from(text: T) -> Self {
        Tone::Plain.cell(text)
    }
}

/// Columns two spaces apart, with no borders. Each row is displayed with its line break.
#[derive(Clone, Debug, Default)]
pub struct Table {
    rows: Vec<Vec<Cell>>,
    right_aligned: Vec<usize>,
}

impl Table {
    /// A table with a header. [`Table::default`] has none.
    pub fn new(header: &[&str]) -> Self {
        let header = header.iter().map(|title| Tone::Heading.cell(title)).collect();
        Self { rows: vec![header], right_aligned: Vec::new() }
    }

    /// Aligns these columns, counted from 0, to the right.
    pub fn right_align(mut self, columns: &[usize]) -> Self {
        self.right_aligned = columns.into();
        self
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl Into<Cell>>) {
        self.rows.push(cells.into_iter().map(Into::into).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut layout = comfy_table::Table::new();
        layout.load_style(comfy_table::presets::NOTHING);
        layout.add_rows(self.rows.iter().map(|row| row.iter().map(|cell| &cell.text)));
        for (position, column) in layout.column_iter_mut().enumerate() {
            column.set_padding((0, 2));
            if self.right_aligned.contains(&position) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        // Styles go on afterwards, so that they don't count towards a column's width.
        for (line, row) in layout.lines().zip(&self.rows) {
            let mut rest = line.as_str();
            for cell in row.iter().filter(|cell| !cell.text.is_empty()) {
                let (gap, after) = rest.split_once(&cell.text).unwrap_or(("", rest));
                write!(out, "{gap}{}", cell.tone.paint(&cell.text))?;
                rest = after;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}

/// Writes to stdout, adding no line break. It ends the command if that fails, quietly if the reader has left.
pub fn print(text: impl fmt::Display) {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.to_string().as_bytes()).and_then(|()| stdout.flush()) {
        Ok(()) => {}
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {
            std::process::exit(128 + libc::SIGPIPE)
        }
        Err(error) => {
            tell(format!("can't write the output: {error}"));
            std::process::exit(crate::exit_status::TROUBLE.into())
        }
    }
}

/// Writes one line to stderr, after the command's name.
pub fn tell(text: impl fmt::Display) {
    let _ = anstream::stderr().write_all(format!("drmaa: {text}\n").as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_broken_or_cut_between_words() {
        assert_eq!(
            wrap("one two 1-3,70,900 日本語日本語", 7),
            ["one two", "1-3,70,", "900", "日本語", "日本語"]
        );
        assert_eq!([shorten("1-3,70,900", 10), shorten("1-3,70,900", 9)], ["1-3,70,900", "1-3,..."]);
    }

    #[test]
    fn columns_line_up_whatever_the_cells_hold() {
        let mut table = Table::new(&["NAME", "N", "NOTE"]).right_align(&[1]);
        table.row([Tone::Bad.cell("日本語"), 100.into(), "".into()]);
        table.row(["a\n\x1b", "1", "a"]);
        let shown = table.to_string();
        assert!(shown.contains("\x1b[31m日本語\x1b[0m"));
        let plain = anstream::adapter::strip_str(&shown).to_string();
        assert_eq!(plain, "NAME         N  NOTE\n日本語     100\na\\n\\u{1b}    1  a\n");
    }
}
