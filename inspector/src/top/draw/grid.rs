//! Tables that fit any width: columns shrink, and then the least needed are left out.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::theme::{FAINT, PLAIN, SELECTED, TITLE, span};
use crate::text;
use crate::top::state::{List, Sort, Widths};

pub struct Column {
    title: String,
    right: bool,
    /// How narrow it may become, if its cells are wider.
    least: usize,
    /// How wide a cell is taken to be, at the least, unless it is empty.
    wanted: usize,
    /// Of those above zero, the highest is left out first.
    spare: u8,
    /// How many times as wide as the others it may grow, while they too want more.
    weight: usize,
    optional: bool,
    sort: Option<Sort>,
}

impl Column {
    /// Text, which can be cut to `least` columns.
    pub fn text(title: &str, least: usize) -> Self {
        let title = text::safe(title).into();
        Self {
            title,
            right: false,
            least,
            wanted: 0,
            spare: 0,
            weight: 1,
            optional: false,
            sort: None,
        }
    }

    /// Numbers, which are never cut.
    pub fn number(title: &str) -> Self {
        Self { right: true, ..Self::text(title, usize::MAX) }
    }

    /// Numbers of three digits and a unit, which would otherwise shift the columns as they change.
    pub fn quantity(title: &str) -> Self {
        Self { wanted: "99.9ms".len(), ..Self::number(title) }
    }

    pub fn graph(title: &str, least: usize, wanted: usize) -> Self {
        Self { wanted, ..Self::text(title, least) }
    }

    pub fn wide(self) -> Self {
        Self { weight: 2, ..self }
    }

    pub fn spare(self, spare: u8) -> Self {
        Self { spare, ..self }
    }

    /// Left out until one of its cells has had something in it.
    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    pub fn sort(self, sort: Sort) -> Self {
        Self { sort: Some(sort), ..self }
    }
}

pub enum Cell {
    Text(Line<'static>),
    /// Drawn once its width is known.
    Graph(Box<dyn Fn(usize) -> Line<'static>>),
}

impl Cell {
    pub fn new(content: impl AsRef<str>, style: Style) -> Self {
        Self::Text(span(content, style).into())
    }

    pub fn plain(content: impl AsRef<str>) -> Self {
        Self::new(content, PLAIN)
    }

    pub fn graph(draw: impl Fn(usize) -> Line<'static> + 'static) -> Self {
        Self::Graph(Box::new(draw))
    }
}

pub struct Grid<'a> {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
    /// The list that it shows, for its order and its widths so far.
    pub list: Option<&'a List>,
    /// The row that has the cursor.
    pub cursor: Option<usize>,
}

impl Grid<'_> {
    pub fn new(columns: impl Into<Vec<Column>>, rows: impl IntoIterator<Item = Vec<Cell>>) -> Self {
        Self { columns: columns.into(), rows: Vec::from_iter(rows), list: None, cursor: None }
    }

    /// The titles, and a line for each row.
    pub fn lines(mut self, width: usize) -> Vec<Line<'static>> {
        if let Some(list) = self.list
            && let Some(column) = self.columns.iter_mut().find(|c| c.sort == Some(list.sort))
        {
            column.spare = 0;
        }
        let fresh = Widths::default();
        let needs = self.needs(self.list.map_or(&fresh, |list| &list.viewport.widths));
        let (widths, gap) = self.fit(needs, width);
        let line = |cells: Vec<Cell>, selected: bool| {
            let mut line = Line::default();
            let mut plain = if selected { SELECTED } else { PLAIN };
            for ((cell, column), &width) in cells.into_iter().zip(&self.columns).zip(&widths) {
                let Some(width) = width else { continue };
                // A graph would turn into its negative.
                plain = if selected && matches!(cell, Cell::Text(_)) { SELECTED } else { PLAIN };
                let mut content = match cell {
                    Cell::Text(content) => cut(content, width),
                    Cell::Graph(draw) => draw(width),
                };
                if plain == SELECTED {
                    content.spans.iter_mut().for_each(|span| span.style = SELECTED);
                }
                let padding = width.saturating_sub(content.width());
                let before = if column.right { padding } else { 0 };
                line.push_span(span(" ".repeat(before), plain));
                line.extend(content.spans);
                line.push_span(span(" ".repeat(padding - before + gap), plain));
            }
            line.push_span(span(" ".repeat(width.saturating_sub(line.width())), plain));
            line
        };
        let titles = line(self.columns.iter().map(|column| self.title(column)).collect(), false);
        let rows = self.rows.into_iter().enumerate();
        let rows = rows.map(|(row, cells)| line(cells, self.cursor == Some(row)));
        [titles].into_iter().chain(rows).collect()
    }

    fn title(&self, column: &Column) -> Cell {
        match self.list.filter(|list| column.sort == Some(list.sort)) {
            Some(list) => {
                let arrow = if list.is_descending() { '▼' } else { '▲' };
                Cell::new(format!("{}{arrow}", column.title), TITLE.underlined())
            }
            None => Cell::new(&column.title, TITLE),
        }
    }

    /// The width at which each column would show everything; `None` if it has nothing to show.
    fn needs(&self, so_far: &Widths) -> Vec<Option<usize>> {
        let mut so_far = so_far.borrow_mut();
        let need = |(index, column): (usize, &Column)| {
            let widths = self.rows.iter().filter_map(|row| row.get(index)).map(|cell| match cell {
                Cell::Text(content) if content.width() == 0 => 0,
                Cell::Text(content) => content.width().max(column.wanted),
                Cell::Graph(_) => column.wanted,
            });
            let widest = so_far.entry(column.title.clone()).or_default();
            *widest = widths.fold(*widest, usize::max);
            let sorted = self.list.is_some_and(|list| column.sort == Some(list.sort));
            let title = column.title.width() + usize::from(sorted);
            (*widest > 0 || sorted || !column.optional).then(|| title.max(*widest))
        };
        self.columns.iter().enumerate().map(need).collect()
    }

    /// Each column's width, and the gap between two.
    fn fit(&self, needs: Vec<Option<usize>>, width: usize) -> (Vec<Option<usize>>, usize) {
        let least = |(need, column): (&Option<usize>, &Column)| Some((*need)?.min(column.least));
        let mut widths = Vec::from_iter(needs.iter().zip(&self.columns).map(least));
        let used = |widths: &[Option<usize>], gap: usize| {
            widths.iter().flatten().map(|width| width + gap).sum::<usize>().saturating_sub(gap)
        };
        while used(&widths, 1) > width {
            let shown = widths.iter_mut().zip(&self.columns);
            let spare = shown.filter(|(width, column)| width.is_some() && column.spare > 0);
            let Some((sparest, _)) = spare.max_by_key(|(_, column)| column.spare) else { break };
            *sparest = None;
        }
        // Wider gaps, if they take only a small part of what there is to spare.
        let gap = if used(&widths, 3) <= width { 2 } else { 1 };
        for _ in used(&widths, gap)..width {
            let short =
                (0..widths.len()).filter(|&at| widths[at].is_some() && widths[at] < needs[at]);
            let narrowness = |&at: &usize| widths[at].map(|width| width / self.columns[at].weight);
            let Some(narrowest) = short.min_by_key(narrowness) else { break };
            widths[narrowest] = widths[narrowest].map(|width| width + 1);
        }
        (widths, gap)
    }
}

/// `line` in at most `width` columns, ending in `…` if it was cut.
pub fn cut(line: Line<'static>, width: usize) -> Line<'static> {
    if line.width() <= width {
        return line;
    }
    let (mut kept, mut left) = (Line::default(), width);
    for Span { style, content } in line.spans {
        if content.width() >= left {
            // A letter or two of a further part would say nothing.
            let left = if left < 5 && !kept.spans.is_empty() { left.min(1) } else { left };
            let last = text::fit(&(content + "  "), left).into_owned();
            kept.extend((left > 0).then(|| Span::styled(last, style)));
            break;
        }
        left -= content.width();
        kept.push_span(Span { style, content });
    }
    kept
}

/// `content` on as many lines of `width` columns as it needs, broken at spaces where it has them.
pub fn wrap(content: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for paragraph in content.lines() {
        let mut line = String::new();
        for word in text::safe(&paragraph.replace('\t', "    ")).split_inclusive(' ') {
            let word_width = word.trim_end().width();
            if !line.is_empty() && word_width <= width && line.width() + word_width > width {
                lines.push(std::mem::take(&mut line));
            }
            for c in word.chars() {
                line.push(c);
                if c != ' ' && line.width() > width.max(2) {
                    line.pop();
                    lines.push(std::mem::replace(&mut line, c.into()));
                }
            }
        }
        lines.push(line);
    }
    lines
}

/// A fact, with its title in a margin.
pub fn fact(title: &str, content: &str, style: Style, width: usize) -> Vec<Line<'static>> {
    const MARGIN: usize = 12;
    let mut title = text::safe(title).into_owned();
    let margin = MARGIN.max(title.width() + 1);
    let lines = wrap(content, width.saturating_sub(margin)).into_iter().map(|content| {
        let title = std::mem::take(&mut title);
        let padding = " ".repeat(margin - title.width());
        Line::from(vec![span(title + &padding, FAINT), span(content, style)])
    });
    lines.collect()
}
