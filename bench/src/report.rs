//! Tables for people and JSON for scripts.

use serde_json::{Map, Value, json};

use crate::measure::Figures;

/// The runs of one suite row.
pub(crate) struct Comparison {
    pub(crate) pheme: Runs,
    /// Each yardstick's name and runs.
    pub(crate) yardsticks: Vec<(&'static str, Runs)>,
}

/// The figures of each run on one server.
pub(crate) struct Runs(pub(crate) Vec<Figures>);

impl Runs {
    fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.first().into_iter().flatten().map(|&(name, _)| name)
    }

    fn values(&self, name: &str) -> Vec<f64> {
        self.0.iter().flatten().filter(|figure| figure.0 == name).map(|figure| figure.1).collect()
    }

    fn summary(&self, name: &str) -> Option<Summary> {
        let mut values = self.values(name);
        values.sort_by(f64::total_cmp);
        let (&least, &most) = (values.first()?, values.last()?);
        Some(Summary {
            median: values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]),
            least,
            most,
        })
    }

    fn json(&self) -> Map<String, Value> {
        let entry = |name| Some(json!({ "median": self.summary(name)?.median, "runs": self.values(name) }));
        self.names().filter_map(|name| Some((name.to_owned(), entry(name)?))).collect()
    }

    fn cells(&self, name: &str) -> [String; 2] {
        self.summary(name).map_or_else(Default::default, |Summary { median, least, most }| {
            [number(median), format!("{} to {}", number(least), number(most))]
        })
    }
}

struct Summary {
    median: f64,
    least: f64,
    most: f64,
}

impl Comparison {
    /// Pheme's median over the yardstick's.
    fn ratio(&self, yardstick: &Runs, name: &str) -> Option<f64> {
        Some(self.pheme.summary(name)?.median / yardstick.summary(name)?.median)
    }

    fn json(&self, row: &str) -> Value {
        let mut object = json!({ "row": row, "pheme": self.pheme.json() });
        for (index, (yardstick, runs)) in self.yardsticks.iter().enumerate() {
            let key = if index == 0 { "ratio".to_owned() } else { format!("ratio_to_{yardstick}") };
            object[yardstick] = runs.json().into();
            object[key] = runs.names().map(|name| (name, self.ratio(runs, name))).collect();
        }
        object
    }

    fn table(&self) -> String {
        let mut heading = vec!["", "pheme", "range"];
        heading.extend(self.yardsticks.iter().flat_map(|&(yardstick, _)| [yardstick, "range", "ratio"]));
        let mut lines = vec![heading.into_iter().map(String::from).collect()];
        for name in self.pheme.names() {
            let mut cells = vec![name.to_owned()];
            cells.extend(self.pheme.cells(name));
            for (_, runs) in &self.yardsticks {
                cells.extend(runs.cells(name));
                cells.push(self.ratio(runs, name).map(|ratio| format!("{ratio:.2}x")).unwrap_or_default());
            }
            lines.push(cells);
        }
        align(&lines)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Format {
    Table,
    /// One object a line.
    Json,
}

impl Format {
    pub(crate) fn figures(self, figures: &Figures) -> String {
        match self {
            Self::Json => figures.iter().copied().collect::<Value>().to_string(),
            Self::Table => align(
                &figures
                    .iter()
                    .map(|&(name, value)| vec![name.to_owned(), number(value)])
                    .collect::<Vec<_>>(),
            ),
        }
    }

    pub(crate) fn comparison(self, row: &str, about: &str, comparison: &Comparison) -> String {
        match self {
            Self::Json => comparison.json(row).to_string(),
            Self::Table => format!("{row}: {about}\n{}\n", comparison.table()),
        }
    }
}

/// Lines up the first column on the left and the others on the right.
fn align(lines: &[Vec<String>]) -> String {
    let width = |column: usize| {
        lines.iter().filter_map(|cells| cells.get(column)).map(String::len).max().unwrap_or(0)
    };
    let pad = |(column, cell): (usize, &String)| match column {
        0 => format!("{cell:<0$}", width(column)),
        _ => format!("  {cell:>0$}", width(column)),
    };
    let join =
        |cells: &Vec<String>| cells.iter().enumerate().map(pad).collect::<String>().trim_end().to_owned();
    lines.iter().map(join).collect::<Vec<_>>().join("\n")
}

/// Three significant digits, which is more than any of these measurements repeats to.
fn number(value: f64) -> String {
    let (scaled, suffix) = match value {
        1e6.. => (value / 1e6, "M"),
        1e4.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    let decimals = if scaled > 0.0 { (2.0 - scaled.log10().floor()) as usize } else { 0 };
    format!("{scaled:.decimals$}{suffix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_is_that_of_the_medians() {
        let runs = |values: &[f64]| Runs(values.iter().map(|&value| vec![("elapsed_ms", value)]).collect());
        let comparison =
            Comparison { pheme: runs(&[90.0, 1.0, 6.0]), yardsticks: vec![("mock", runs(&[3.0, 1.0]))] };
        assert_eq!(
            comparison.json("example"),
            json!({
                "row": "example",
                "pheme": { "elapsed_ms": { "median": 6.0, "runs": [90.0, 1.0, 6.0] } },
                "mock": { "elapsed_ms": { "median": 2.0, "runs": [3.0, 1.0] } },
                "ratio": { "elapsed_ms": 3.0 },
            })
        );
    }

    #[test]
    fn numbers_keep_three_significant_digits() {
        let shown = [0.0, 0.02214, 9.256, 381.4, 1500.2, 52_340.0, 1_764_000.0].map(number);
        assert_eq!(shown, ["0", "0.0221", "9.26", "381", "1500", "52.3k", "1.76M"]);
    }
}
