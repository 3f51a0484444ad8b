//! What each key does.

use std::time::Duration;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::processes::SlotName;
use super::{Page, Playhead, Row, State, View, Viewport};
use crate::top::collect::FieldId;

/// The intervals that `+` and `-` step through, in milliseconds.
const INTERVALS: [u64; 9] = [100, 250, 500, 1000, 2000, 5000, 10_000, 30_000, 60_000];

/// How many steps of a replay `[` and `]` jump.
const JUMP: u32 = 10;

/// What a key asks of the program, rather than of the state.
#[derive(Debug, PartialEq)]
pub enum Action {
    Quit,
    Suspend,
    Redraw,
}

impl State {
    pub fn press(&mut self, key: KeyEvent) -> Option<Action> {
        use KeyCode::*;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return self.control(key.code);
        }
        // Escape with a key close behind it arrives as that key with Alt.
        if key.modifiers.contains(KeyModifiers::ALT) && matches!(key.code, Char(_)) {
            self.press(Esc.into());
        }
        if self.typing && self.edit_filter(key.code) {
            return None;
        }
        let page = self.viewport().height.get().max(1) as isize;
        match key.code {
            Char('q') => return Some(Action::Quit),
            Char('?' | 'h') | F(1) => match self.pages.last() {
                Some((Page::Help, _)) => self.back(),
                _ => self.pages.push((Page::Help, Viewport::default())),
            },
            Char(digit @ '1'..='4') => self.show(View::ALL[digit as usize - '1' as usize]),
            Tab | Right => self.step_sideways(1),
            BackTab | Left => self.step_sideways(-1),
            Up | Char('k') => self.step_down(-1),
            Down | Char('j') => self.step_down(1),
            PageUp => self.step_down(-page),
            PageDown => self.step_down(page),
            Home => self.step_down(isize::MIN),
            End => self.step_down(isize::MAX),
            Esc | Backspace => self.back(),
            Char(' ' | 'p') => self.toggle_pause(),
            Char('+' | '=') => self.step_interval(true),
            Char('-') => self.step_interval(false),
            Char(key @ (',' | '.' | '[' | ']' | '{' | '}')) => self.seek(key),
            _ if !self.pages.is_empty() => {}
            Enter => self.open(),
            Char('/') => self.typing = true,
            Char('s' | '>') => self.step_sort(1),
            Char('S' | '<') => self.step_sort(-1),
            Char('r') => self.change_list().reversed ^= true,
            Char('i') => self.change_list().hide_idle ^= true,
            Char('g') if self.view == View::Waits => {
                self.profile.grouping = self.profile.grouping.next();
                self.change_list();
            }
            _ => {}
        }
        None
    }

    fn control(&mut self, code: KeyCode) -> Option<Action> {
        match code.as_char()? {
            'c' | '\\' | '4' => return Some(Action::Quit),
            'z' => return Some(Action::Suspend),
            'l' => return Some(Action::Redraw),
            'u' if self.typing => self.change_list().filter.clear(),
            // What some terminals send for Backspace and for Enter.
            'h' => return self.press(KeyCode::Backspace.into()),
            'j' => return self.press(KeyCode::Enter.into()),
            _ => {}
        }
        None
    }

    /// Says whether the key was for the filter. Any other also ends the typing.
    fn edit_filter(&mut self, code: KeyCode) -> bool {
        match code {
            KeyCode::Char(c) => self.change_list().filter.push(c),
            KeyCode::Backspace => self.typing = self.change_list().filter.pop().is_some(),
            KeyCode::Esc => {
                self.change_list().filter.clear();
                self.typing = false;
            }
            _ => {
                self.typing = false;
                return code == KeyCode::Enter;
            }
        }
        true
    }

    fn viewport(&self) -> &Viewport {
        self.pages.last().map_or(&self.list().viewport, |(_, viewport)| viewport)
    }

    fn step_down(&mut self, lines: isize) {
        if let Some((_, Viewport { first, .. })) = self.pages.last() {
            return first.set(first.get().saturating_add_signed(lines));
        }
        self.arrange();
        let cursor = &mut self.lists[self.view as usize].cursor;
        *cursor = cursor.saturating_add_signed(lines).min(self.rows.len().saturating_sub(1));
    }

    /// To the next view or, in a series, the next field.
    fn step_sideways(&mut self, step: isize) {
        if let Some((Page::Series { name, field }, _)) = self.pages.last_mut()
            && let Some(id) = self.statistics.find(&name.kind, field)
        {
            let fields = &self.statistics.kind(id).definition.fields;
            field.clone_from(&cycle(fields, id.field, step).name);
        } else {
            self.show(*cycle(&View::ALL, self.view as usize, step));
        }
    }

    fn step_sort(&mut self, step: isize) {
        let sorts = self.view.sorts();
        let list = self.change_list();
        let position = sorts.iter().position(|sort| *sort == list.sort).unwrap_or(0);
        (list.sort, list.reversed) = (*cycle(sorts, position, step), false);
    }

    fn step_interval(&mut self, longer: bool) {
        let live = || INTERVALS.map(Duration::from_millis).into();
        let mut steps = self.playhead.as_ref().map_or_else(live, Playhead::steps).into_iter();
        let next = match longer {
            true => steps.find(|step| *step > self.interval),
            false => steps.rfind(|step| *step < self.interval),
        };
        self.interval = next.unwrap_or(self.interval);
    }

    fn seek(&mut self, key: char) {
        let Some(playhead) = &mut self.playhead else { return };
        let time = match key {
            ',' | '.' => self.interval,
            '[' | ']' => self.interval * JUMP,
            _ => playhead.period.length(),
        };
        if matches!(key, ',' | '[' | '{') { playhead.back(time) } else { playhead.forward(time) }
    }

    fn toggle_pause(&mut self) {
        if let Some(playhead) = &mut self.playhead {
            return playhead.toggle();
        }
        self.paused ^= true;
        std::mem::take(&mut self.held).into_iter().for_each(|update| self.receive(update));
    }

    fn open(&mut self) {
        self.arrange();
        let snapshot = &self.reading.snapshot;
        let page = match self.rows.get(self.list().cursor) {
            Some(&Row::Slot(index)) => Page::Slot(SlotName::of(&snapshot.slots[index])),
            Some(&Row::Departure(index)) => {
                Page::Slot(SlotName::of(&snapshot.departures[index].slot))
            }
            Some(&Row::Series(id, series)) => self.series_page(id, series),
            Some(Row::Field(summary)) if self.is_fixed(summary.id) => {
                self.series_page(summary.id, 0)
            }
            Some(Row::Field(summary)) => return self.open_field(summary.id),
            Some(&Row::More(id, _)) => return self.open_field(id),
            Some(&Row::Wait(index)) => return self.find_waiters(index),
            None => return,
        };
        self.shares = None;
        self.pages.push((page, Viewport::default()));
    }

    fn is_fixed(&self, id: FieldId) -> bool {
        self.statistics.kind(id).definition.is_fixed()
    }

    fn series_page(&self, id: FieldId, series: usize) -> Page {
        let field = self.statistics.field(id).name.clone();
        Page::Series { name: self.series_name(id, series), field }
    }

    fn open_field(&mut self, id: FieldId) {
        let statistics = &self.statistics;
        let (kind, field) = (&statistics.kind(id).definition.name, &statistics.field(id).name);
        self.field.get_or_insert((kind.clone(), field.clone(), self.list().cursor));
        self.change_list().cursor = 1;
    }

    /// Lists the slots that are in a group of the profile now.
    fn find_waiters(&mut self, group: usize) {
        let filter = self.profile.groups[group].name.replace('>', " ");
        self.show(View::Processes);
        self.change_list().filter = filter;
    }

    /// Undoes the last step inwards.
    fn back(&mut self) {
        if self.pages.pop().is_some() {
            return;
        }
        match self.field.take_if(|_| self.view == View::Statistics) {
            Some((.., cursor)) => self.change_list().cursor = cursor,
            None => self.change_list().filter.clear(),
        }
    }
}

fn cycle<T>(items: &[T], position: usize, step: isize) -> &T {
    &items[(position as isize + step).rem_euclid(items.len() as isize) as usize]
}
