//! Tables for people.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use crate::text;

/// One long cell overhangs its column, rather than pushing every other row apart.
const MAX_PADDED_WIDTH: usize = 60;
const MIN_CUT_WIDTH: usize = 30;
const GAP: &str = "  ";

pub struct Column {
    title: String,
    right: bool,
    optional: bool,
    cut: bool,
}

impl Column {
    pub fn left(title: impl AsRef<str>) -> Self {
        Self { title: text::safe(title.as_ref()).into(), right: false, optional: false, cut: false }
    }

    pub fn right(title: impl AsRef<str>) -> Self {
        let right = true;
        Self { right, ..Self::left(title) }
    }

    /// Left out if all its cells are empty.
    pub fn optional(mut self) -> Self {
        self.optional = true;
        self
    }

    /// On a terminal, cut at the right edge. For free text in the last column.
    pub fn cut(mut self) -> Self {
        self.cut = true;
        self
    }
}

/// Every cell is made safe for the terminal. An empty one is shown as `-`.
pub struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        Self { columns: columns.into_iter().collect(), rows: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        let cells = cells.into_iter();
        let mut row: Vec<String> = cells.map(|cell| text::safe(cell.as_ref()).into()).collect();
        row.resize(self.columns.len(), String::new());
        self.rows.push(row);
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let terminal = terminal_size::terminal_size_of(io::stdout());
        self.write_within(out, terminal.map(|(width, _)| width.0.into()))
    }

    fn write_within(&self, out: &mut dyn Write, screen: Option<usize>) -> io::Result<()> {
        let cells = |index: usize| self.rows.iter().map(move |row| &row[index]);
        let shown = self.columns.iter().enumerate();
        let shown: Vec<_> = shown
            .filter(|(index, column)| !column.optional || cells(*index).any(|c| !c.is_empty()))
            .map(|(index, column)| {
                let widths = cells(index).map(|cell| cell.width().max(1));
                let widest = widths.filter(|&width| width <= MAX_PADDED_WIDTH).max();
                (index, column, column.title.width().max(widest.unwrap_or(0)))
            })
            .collect();
        let titles: Vec<_> = self.columns.iter().map(|c| c.title.clone()).collect();
        let titles = titles.iter().any(|t| !t.is_empty()).then_some(&titles);
        for row in titles.into_iter().chain(&self.rows) {
            let mut line = String::new();
            for &(index, column, width) in &shown {
                let cell = Some(row[index].as_str()).filter(|cell| !cell.is_empty());
                let cell = cell.unwrap_or("-");
                let room = screen.filter(|_| column.cut);
                let room = room.map(|screen| screen.saturating_sub(line.width()));
                let cell = text::fit(cell, room.map_or(usize::MAX, |n| n.max(MIN_CUT_WIDTH)));
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                if column.right {
                    line.extend([&padding, &*cell, GAP]);
                } else {
                    line.extend([&*cell, &padding, GAP]);
                }
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_width_and_the_last_is_cut_to_the_screen() {
        let mut table = Table::new([
            Column::left("NAME"),
            Column::left("UNUSED").optional(),
            Column::right("N"),
            Column::left("TEXT").cut(),
        ]);
        table.row(["日本語", "", "5", &"x".repeat(99)]);
        table.row(["a\n", "", "100", ""]);
        let mut out = Vec::new();
        table.write_within(&mut out, Some(50)).unwrap();
        let long = "x".repeat(36);
        let expected = format!("NAME      N  TEXT\n日本語    5  {long}…\na\\n     100  -\n");
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}
