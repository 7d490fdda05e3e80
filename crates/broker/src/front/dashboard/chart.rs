//! Line charts over time, as SVG.

use std::fmt::Write;

use freshq_freshness::words::duration;
use freshq_protocol::Time;
use maud::{Markup, html};

use crate::promises::Sample;

const LEFT: f64 = 42.0;
const RIGHT: f64 = 330.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = 118.0;
/// Samples that are this many steps apart, or more, have no line between them.
const GAP_STEPS: f64 = 3.0;

pub(super) struct Line<'a> {
    pub(super) name: &'a str,
    pub(super) class: &'a str,
    pub(super) value: &'a dyn Fn(&Sample) -> Option<f64>,
}

/// Samples in order, over the `span` seconds before `now`.
pub(super) struct Timeline {
    pub(super) samples: Vec<Sample>,
    pub(super) now: Time,
    pub(super) span: f64,
    /// Seconds between samples. A longer gap means that the group was idle.
    pub(super) step: f64,
}

impl Timeline {
    pub(super) fn chart(&self, title: &str, unit: &str, lines: &[Line<'_>]) -> Markup {
        let highest = lines.iter().flat_map(|line| self.samples.iter().filter_map(line.value)).fold(0.0, f64::max);
        let top = round_up(highest * 1.05);
        let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value / top;
        let lines = lines
            .iter()
            .filter(|line| self.samples.is_empty() || self.samples.iter().any(|s| (line.value)(s).is_some()));
        html! {
            figure {
                figcaption {
                    b { (title) " " small { "(" (unit) ")" } }
                    @for line in lines.clone() { span class={ "key " (line.class) } { (line.name) } }
                }
                svg viewBox="0 0 340 138" role="img" aria-label={ (title) ", at most " (short(highest)) " " (unit) } {
                    @for value in [0.0, top / 2.0, top] {
                        line.grid x1=(LEFT) x2=(RIGHT) y1=(y(value)) y2=(y(value)) {}
                        text x=(LEFT - 6.0) y=(y(value) + 3.5) text-anchor="end" { (short(value)) }
                    }
                    text x=(LEFT) y="133" { (duration(self.span)) " ago" }
                    text x=(f64::midpoint(LEFT, RIGHT)) y="133" text-anchor="middle" { (duration(self.span / 2.0)) " ago" }
                    text x=(RIGHT) y="133" text-anchor="end" { "now" }
                    @for line in lines { path class=(line.class) d=(self.path(line, y)) {} }
                }
            }
        }
    }

    fn path(&self, line: &Line<'_>, y: impl Fn(f64) -> f64) -> String {
        let mut path = String::new();
        let mut last = Time::EPOCH;
        for sample in &self.samples {
            let Some(value) = (line.value)(sample) else { continue };
            let x = RIGHT - (RIGHT - LEFT) * self.now.since(sample.at) / self.span;
            let is_joined = sample.at.since(last) < GAP_STEPS * self.step;
            let command = if is_joined { 'L' } else { 'M' };
            // A stroke of no length makes a lone sample show as a dot.
            let _ = write!(path, "{command}{x:.1} {:.1}h0", y(value));
            last = sample.at;
        }
        path
    }
}

/// The next number that halves into a round one.
fn round_up(value: f64) -> f64 {
    let magnitude = 10f64.powf(value.max(1.0).log10().floor());
    let step = [1.0, 2.0, 4.0, 6.0, 8.0].into_iter().find(|step| step * magnitude >= value);
    step.unwrap_or(10.0) * magnitude
}

fn short(value: f64) -> String {
    let (amount, suffix) = match value {
        1e9.. => (value / 1e9, "G"),
        1e6.. => (value / 1e6, "M"),
        1e3.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    format!("{}{suffix}", (amount * 10.0).round() / 10.0)
}
