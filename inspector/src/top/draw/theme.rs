//! Styles, from the terminal's own sixteen colours. Nothing is told by colour alone.

use ratatui::style::{Color, Style};
use ratatui::text::Span;

use crate::text;
use crate::top::state::waits::BANDS;

pub const PLAIN: Style = Style::new();
pub const FAINT: Style = Style::new().dim();
pub const STRONG: Style = Style::new().bold();
pub const TITLE: Style = Style::new().cyan().bold();
pub const SELECTED: Style = Style::new().reversed();
pub const BUSY: Style = Style::new().green();
pub const WAITING: Style = Style::new().yellow();
pub const ALARM: Style = Style::new().red().bold();
pub const GRAPH: Style = Style::new().cyan();

/// Each band of the chart, and last the rest, with what stands for its colour where there is none.
pub const BAND_COLORS: [(Color, &str); BANDS + 1] = [
    (Color::Green, "█"),
    (Color::Yellow, "▒"),
    (Color::Blue, "#"),
    (Color::Magenta, "▓"),
    (Color::Cyan, "+"),
    (Color::Red, "="),
    (Color::Gray, "o"),
    (Color::DarkGray, "░"),
];

/// The only way by which a server's text reaches the screen.
pub fn span(content: impl AsRef<str>, style: Style) -> Span<'static> {
    Span::styled(text::safe(content.as_ref()).into_owned(), style)
}
