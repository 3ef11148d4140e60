//! Goodput through a failure, as an SVG chart. It has no background, and its colours read on light and dark.

use std::time::Duration;

use crate::measure::BUCKET;

const WIDTH: f64 = 640.0;
const HEIGHT: f64 = 260.0;
const LEFT: f64 = 44.0;
const RIGHT: f64 = WIDTH - 16.0;
const TOP: f64 = 42.0;
const BOTTOM: f64 = HEIGHT - 42.0;
const GREY: &str = "#7d8590";
const COLOURS: [&str; 2] = ["#d9622b", "#2f81f7"];
const LEGEND_ENTRY_WIDTH: f64 = 76.0;

/// Each line is a name and records a second by [`BUCKET`]. Time is shown from `failure`.
///
/// The scale ends at twice the offered rate, since the backlog that follows a gap would flatten all
/// else. A line that leaves it is labelled with its peak.
pub(crate) fn goodput(lines: [(&str, Vec<f64>); 2], offered_per_s: f64, failure: Duration) -> String {
    let (bucket_s, failure_s) = (BUCKET.as_secs_f64(), failure.as_secs_f64());
    let span_s = lines[0].1.len() as f64 * bucket_s;
    let ceiling = 2.0 * offered_per_s;
    let x = |seconds: f64| LEFT + (RIGHT - LEFT) * seconds / span_s;
    let y = |rate: f64| BOTTOM - (BOTTOM - TOP) * rate.min(ceiling) / ceiling;

    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="12">"#
        ),
        "<title>Goodput through the loss of a leader</title>".to_owned(),
        text(8.0, 18.0, "start", GREY, "Records acknowledged a second"),
        text(LEFT.midpoint(RIGHT), HEIGHT - 6.0, "middle", GREY, "Seconds since the signal to the leader"),
        format!(r#"<path d="M{:.1} {TOP}V{BOTTOM}" stroke="{GREY}" stroke-dasharray="3"/>"#, x(failure_s)),
    ];
    for rate in [0.0, 0.25, 0.5, 0.75, 1.0].map(|share| share * ceiling) {
        parts.push(format!(r#"<path d="M{LEFT} {:.1}H{RIGHT}" stroke="{GREY}" opacity="0.3"/>"#, y(rate)));
        parts.push(text(LEFT - 6.0, y(rate) + 4.0, "end", GREY, &thousands(rate)));
    }
    for second in (0..=span_s.round() as u32).map(f64::from) {
        parts.push(text(x(second), BOTTOM + 16.0, "middle", GREY, &(second - failure_s).to_string()));
    }
    let mut legend_x = RIGHT - LEGEND_ENTRY_WIDTH;
    for ((name, rates), colour) in lines.iter().zip(COLOURS) {
        let points =
            rates.iter().zip(0..).map(|(&rate, index)| (x((f64::from(index) + 0.5) * bucket_s), rate));
        let peak = points.clone().max_by(|one, other| one.1.total_cmp(&other.1));
        if let Some((x, rate)) = peak.filter(|&(_, rate)| rate > ceiling) {
            parts.push(text(x, TOP - 4.0, "middle", colour, &thousands(rate)));
        }
        let points = points.map(|(x, rate)| format!("{x:.1},{:.1}", y(rate))).collect::<Vec<_>>().join(" ");
        parts.push(format!(
            r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2" stroke-linejoin="round"/>"#
        ));
        parts.push(text(legend_x, 18.0, "end", colour, name));
        legend_x += LEGEND_ENTRY_WIDTH;
    }
    parts.join("\n") + "\n</svg>\n"
}

fn text(x: f64, y: f64, anchor: &str, colour: &str, content: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" fill="{colour}">{content}</text>"#)
}

fn thousands(rate: f64) -> String {
    format!("{:.0}k", rate / 1e3)
}
