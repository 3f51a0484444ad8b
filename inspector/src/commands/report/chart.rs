//! Charts over time, as SVG. Their colours are classes of the style sheet.

use std::fmt::Write;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use maud::{Markup, html};
use shmstat_reader::Departure;

use super::words;
use crate::window::Period;
use crate::{exits, units};

const WIDTH: f64 = 960.0;
/// The edges of the plot.
const LEFT: f64 = 62.0;
const RIGHT: f64 = 936.0;
const TOP: f64 = 16.0;
/// Under the plot, for the times.
const FOOT: f64 = 24.0;
const MOST_TIMES: u32 = 9;
/// Deaths that are closer than this share a mark.
const MARK_WIDTH: f64 = 5.0;

/// What all the charts of a page share.
pub struct Timeline<'a> {
    pub period: Period,
    pub step: Duration,
    pub gaps: &'a [Period],
    /// Oldest first.
    pub deaths: &'a [Departure],
}

/// The values at which lines cross a chart, from its foot to its top.
pub struct Scale {
    marks: Vec<f64>,
    is_logarithmic: bool,
}

impl Scale {
    /// From zero to at least `top`, in round numbers of `unit`.
    pub fn linear(top: f64, unit: f64) -> Self {
        let top = if top > 0.0 && top.is_finite() { top / unit * 0.999 } else { 1.0 };
        let power = 10f64.powf((top / 5.0).log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|step| step * power);
        let step = steps.into_iter().find(|step| step * 5.0 >= top).unwrap_or(10.0 * power);
        let marks = (0..=(top / step).ceil() as u8).map(|mark| f64::from(mark) * step * unit);
        Self { marks: marks.collect(), is_logarithmic: false }
    }

    /// In powers of ten.
    pub fn logarithmic(least: f64, top: f64) -> Self {
        let high = top.log10().ceil().clamp(-8.0, 9.0) as i32;
        let low = (least.log10().floor() as i32).clamp(high - 7, high - 1);
        Self { marks: (low..=high).map(|power| 10f64.powi(power)).collect(), is_logarithmic: true }
    }

    /// From 0, at the foot, to 1.
    fn part(&self, value: f64) -> f64 {
        let [low, value, high] = [self.marks[0], value, self.marks[self.marks.len() - 1]]
            .map(|value| if self.is_logarithmic { value.log10() } else { value });
        let part = (value - low) / (high - low);
        if part.is_nan() { 0.0 } else { part.clamp(0.0, 1.0) }
    }
}

pub struct Chart<'a> {
    pub timeline: &'a Timeline<'a>,
    pub scale: Scale,
    pub height: f64,
}

fn round(coordinate: f64) -> f64 {
    (coordinate * 10.0).round() / 10.0
}

impl Chart<'_> {
    fn x(&self, time: SystemTime) -> f64 {
        let period = self.timeline.period;
        let elapsed = time.duration_since(period.from).unwrap_or_default();
        round(LEFT + (RIGHT - LEFT) * elapsed.div_duration_f64(period.length()).min(1.0))
    }

    fn y(&self, value: f64) -> f64 {
        round(self.foot() - (self.foot() - TOP) * self.scale.part(value))
    }

    fn foot(&self) -> f64 {
        self.height - FOOT
    }

    /// The path of the area under adjoining steps.
    pub fn area(&self, steps: impl Iterator<Item = (Period, f64)>) -> String {
        let mut path = format!("M{LEFT} {}", self.foot());
        for (step, value) in steps {
            let _ = write!(path, "V{}H{}", self.y(value), self.x(step.to));
        }
        path + &format!("V{}Z", self.foot())
    }

    /// The path of a line through the middles of steps. It breaks where a value is long missing.
    pub fn line(&self, points: impl Iterator<Item = (Period, f64)>) -> String {
        // A recorder may read the totals as seldom as once a minute.
        let longest = self.timeline.step.max(Duration::from_secs(60));
        let (mut path, mut last) = (String::new(), None);
        for (step, value) in points {
            let (x, y) = (self.x(step.from + step.length() / 2), self.y(value));
            let _ = match last.replace(step.to).map(|from| Period { from, to: step.from }) {
                Some(between) if between.length() < longest => write!(path, "L{x} {y}"),
                // So that a lone point shows as a dot.
                _ => write!(path, "M{x} {y}h0"),
            };
        }
        path
    }

    /// `content` between the axes, with the gaps and the deaths over it.
    pub fn draw(&self, title: &str, label: impl Fn(f64) -> String, content: Markup) -> Markup {
        let foot = self.foot();
        html! {
            svg.chart viewBox={ "0 0 " (WIDTH) " " (self.height) } role="img" aria-label=(title) {
                @for &mark in &self.scale.marks {
                    path.grid d={ "M" (LEFT) " " (self.y(mark)) "H" (RIGHT) } {}
                    text x=(LEFT - 8.0) y=(self.y(mark) + 4.0) text-anchor="end" { (label(mark)) }
                }
                (content)
                @for (left, right, gap) in self.gaps() {
                    rect.gap x=(left) y=(TOP) width=(round(right - left)) height=(foot - TOP) {
                        title { "Not recorded: " (words::time(gap.from)) " to " (words::time(gap.to)) }
                    }
                }
                path.axis d={ "M" (LEFT) " " (foot) "H" (RIGHT) } {}
                @for (x, time) in self.times() {
                    path.axis d={ "M" (x) " " (foot) "v4" } {}
                    text x=(x) y=(foot + 18.0) text-anchor="middle" { (time) }
                }
                (self.deaths())
            }
        }
    }

    /// The edges of each gap, which is wide enough to see. Those that would touch are joined.
    fn gaps(&self) -> Vec<(f64, f64, Period)> {
        let mut drawn = Vec::<(f64, f64, Period)>::new();
        for &gap in self.timeline.gaps {
            let left = self.x(gap.from);
            let right = self.x(gap.to).max(left + 1.0);
            match drawn.last_mut() {
                Some(last) if last.1 >= left => (last.1, last.2.to) = (right, gap.to),
                _ => drawn.push((left, right, gap)),
            }
        }
        drawn
    }

    fn times(&self) -> impl Iterator<Item = (f64, String)> {
        let period = self.timeline.period;
        let step = period.round_step(MOST_TIMES, Duration::ZERO).as_secs();
        let [from, to] = [period.from, period.to]
            .map(|time| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64());
        let seconds = (from.ceil() as u64).next_multiple_of(step)..=to as u64;
        seconds.step_by(step as usize).map(move |second| {
            let time = UNIX_EPOCH + Duration::from_secs(second);
            let shown = match second % 86_400 {
                _ if step < 60 => 11..19,
                0 => 0..10,
                _ => 11..16,
            };
            (self.x(time), units::time(time)[shown].to_owned())
        })
    }

    fn deaths(&self) -> Markup {
        let Timeline { period, deaths, .. } = self.timeline;
        let placed = deaths.iter().filter_map(|death| {
            death.left_at.filter(|&time| period.contains(time)).map(|time| (time, death))
        });
        let mut placed = Vec::from_iter(placed);
        placed.sort_by_key(|&(time, _)| time);
        let column = |time| (self.x(time) / MARK_WIDTH) as u32;
        html! {
            @for together in placed.chunk_by(|a, b| column(a.0) == column(b.0)) {
                @let (time, first) = together[0];
                g.death {
                    title {
                        (words::time(time)) ": " (first.slot.process.pid) " died " (exits::cause(first))
                        @if together.len() > 1 { ", and " (together.len() - 1) " more" }
                    }
                    path.drop d={ "M" (self.x(time)) " " (TOP - 4.0) "V" (self.foot()) } {}
                    path d={ "M" (self.x(time)) " " (TOP - 3.0) "l-5 -9h10z" } {}
                }
            }
        }
    }
}
