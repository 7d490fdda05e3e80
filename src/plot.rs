//! Charts for the terminal, and as SVG.

use crate::output::{amount, seconds};

const BLOCKS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const COLUMNS: usize = 72;
const ROWS: usize = 6;
const COLOURS: [&str; 3] = ["#1668c7", "#c2570c", "#0b7a5b"];

fn highest(values: &[f64], at_least: f64) -> f64 {
    values.iter().copied().fold(at_least.max(f64::MIN_POSITIVE), f64::max)
}

/// At most `count` values, each the highest of those that it stands for.
fn peaks(values: &[f64], count: usize) -> Vec<f64> {
    values.chunks(values.len().div_ceil(count).max(1)).map(|chunk| highest(chunk, 0.0)).collect()
}

/// A full block is `scale`, or the highest value if that is more.
pub(crate) fn sparkline(values: &[f64], scale: f64) -> String {
    let top = highest(values, scale);
    values.iter().map(|value| BLOCKS[1 + (7.0 * value / top).round() as usize]).collect()
}

/// Values over `span` seconds.
pub(crate) fn columns(title: &str, values: &[f64], span: f64) -> String {
    let top = highest(values, 0.0);
    let values = peaks(values, COLUMNS);
    let width = (COLUMNS / values.len().max(1)).min(6);
    let rows = (0..ROWS).rev().map(|row| {
        let eighths = |value: &f64| ((8 * ROWS) as f64 * value / top).round() as usize;
        let cells = values.iter().flat_map(|value| vec![BLOCKS[eighths(value).saturating_sub(8 * row).min(8)]; width]);
        let label = if row == ROWS - 1 { amount(top) } else { String::new() };
        format!("{label:>7} │{}\n", cells.collect::<String>().trim_end())
    });
    format!("{title}\n{}{:>7} └{} {}", rows.collect::<String>(), 0, "─".repeat(width * values.len()), seconds(span))
}

/// One bar for each label, with a mark where it would pass `mark`.
pub(crate) fn bars(rows: &[(String, f64)], mark: f64, unit: &str) -> String {
    const WIDTH: f64 = 44.0;
    let top = rows.iter().map(|row| row.1).fold(mark, f64::max);
    let cell = |value: f64| (WIDTH * value / top).round() as usize;
    let lines = rows.iter().map(|(label, value)| {
        let sign = |at| {
            if at == cell(mark) {
                '┃'
            } else if at < cell(*value) {
                '█'
            } else {
                ' '
            }
        };
        format!("{label:>8} {} {}{unit}", (0..=WIDTH as usize).map(sign).collect::<String>(), amount(*value))
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// A chart's title, and its lines by name. All of it is the program's own text.
pub(crate) type Panel<'a> = (&'a str, Vec<(&'a str, &'a [f64])>);

/// Panels one above the other, over `span` seconds.
pub(crate) fn svg(panels: &[Panel<'_>], span: f64) -> String {
    let mut parts = Vec::new();
    for (place, (title, lines)) in panels.iter().enumerate() {
        let top = lines.iter().fold(0.0, |top, (_, values)| highest(values, top));
        parts.push(format!(
            r#"<g transform="translate(70 {})"><text y="-12" font-weight="bold">{title}</text>"#,
            40 + 200 * place
        ));
        parts.push(r##"<path d="M0 0V130H700" fill="none" stroke="#888"/>"##.to_owned());
        let labels = [(-6, 5, amount(top)), (-6, 134, "0".to_owned()), (700, 148, seconds(span))];
        parts.extend(labels.map(|(x, y, label)| format!(r#"<text x="{x}" y="{y}" text-anchor="end">{label}</text>"#)));
        for (index, ((name, values), colour)) in lines.iter().zip(COLOURS).enumerate() {
            let values = peaks(values, 700);
            let step = 700.0 / values.len() as f64;
            let points = values.iter().map(|value| format!("V{:.1}h{step:.3}", 130.0 * (1.0 - value / top)));
            parts.push(format!(
                r#"<path d="M0 130{}" fill="none" stroke="{colour}" stroke-width="2"/>"#,
                points.collect::<String>()
            ));
            parts.push(format!(r#"<text x="{}" y="-12" fill="{colour}">{name}</text>"#, 280 + 130 * index));
        }
        parts.push("</g>".to_owned());
    }
    let height = 200 * panels.len();
    let font = r#"font-family="sans-serif" font-size="13""#;
    let head = format!(r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 {height}" {font}>"#);
    format!("{head}\n<rect width=\"800\" height=\"{height}\" fill=\"white\"/>\n{}\n</svg>\n", parts.join("\n"))
}
