//! Goodput through a failure, as an SVG chart. It has no background, and its colours read on light and dark.

use std::time::Duration;

use crate::measure::BUCKET;

const WIDTH: f64 = 640.0;
const HEIGHT: f64 = 260.0;
const LEFT: f64 = 44.0;
const RIGHT: f64 = WIDTH - 16.0;
const TOP: f64 = 36.0;
const BOTTOM: f64 = HEIGHT - 42.0;
const GREY: &str = "#7d8590";
const COLOURS: [&str; 2] = ["#d9622b", "#2f81f7"];
const LEGEND_ENTRY_WIDTH: f64 = 76.0;

/// Each line is a name and records a second by [`BUCKET`]. Time is shown from `failure`.
pub(crate) fn goodput(lines: [(&str, Vec<f64>); 2], failure: Duration) -> String {
    let (bucket_s, failure_s) = (BUCKET.as_secs_f64(), failure.as_secs_f64());
    let span_s = lines[0].1.len() as f64 * bucket_s;
    let peak = lines.iter().flat_map(|line| &line.1).fold(1.0, |peak, &rate| rate.max(peak));
    let step = round_step(peak / 6.0);
    let steps = (peak / step).ceil();
    let x = |seconds: f64| LEFT + (RIGHT - LEFT) * seconds / span_s;
    let y = |rate: f64| BOTTOM - (BOTTOM - TOP) * rate / (step * steps);

    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="12">"#
        ),
        "<title>Goodput through the loss of a leader</title>".to_owned(),
        text(8.0, 18.0, "start", GREY, "Records acknowledged a second"),
        text(LEFT.midpoint(RIGHT), HEIGHT - 6.0, "middle", GREY, "Seconds since the signal to the leader"),
        format!(r#"<path d="M{:.1} {TOP}V{BOTTOM}" stroke="{GREY}" stroke-dasharray="3"/>"#, x(failure_s)),
    ];
    for rate in (0..=steps as u32).map(|index| f64::from(index) * step) {
        parts.push(format!(r#"<path d="M{LEFT} {:.1}H{RIGHT}" stroke="{GREY}" opacity="0.3"/>"#, y(rate)));
        let label = if rate < 1e3 { rate.to_string() } else { format!("{}k", rate / 1e3) };
        parts.push(text(LEFT - 6.0, y(rate) + 4.0, "end", GREY, &label));
    }
    for second in (0..=span_s.round() as u32).map(f64::from) {
        parts.push(text(x(second), BOTTOM + 16.0, "middle", GREY, &(second - failure_s).to_string()));
    }
    let mut legend_x = RIGHT - LEGEND_ENTRY_WIDTH;
    for ((name, rates), colour) in lines.iter().zip(COLOURS) {
        let point = |(&rate, index)| format!("{:.1},{:.1}", x((f64::from(index) + 0.5) * bucket_s), y(rate));
        let points = rates.iter().zip(0u32..).map(point).collect::<Vec<_>>().join(" ");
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

/// The first of 1, 2, 5, 10, 20 and so on that is at least `least`.
fn round_step(least: f64) -> f64 {
    let mut steps = (0..).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)));
    steps.find(|&step| step >= least).expect("the steps have no end")
}
