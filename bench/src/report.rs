//! Figures as text and as JSON.

use serde::Serialize;
use serde_json::{Map, Value};

pub const KIB_PER_MIB: f64 = 1024.0;

/// The figures of one scenario, and whether it met its targets.
#[derive(Serialize)]
pub struct ScenarioReport {
    scenario: String,
    figures: Map<String, Value>,
    targets: Vec<Target>,
}

#[derive(Serialize)]
struct Target {
    target: String,
    met: bool,
}

impl ScenarioReport {
    pub fn new(scenario: impl Into<String>) -> ScenarioReport {
        ScenarioReport { scenario: scenario.into(), figures: Map::new(), targets: Vec::new() }
    }

    pub fn figure(mut self, key: impl Into<String>, value: impl Into<Value>) -> ScenarioReport {
        self.figures.insert(key.into(), value.into());
        self
    }

    pub fn target(mut self, target: &str, met: bool) -> ScenarioReport {
        self.targets.push(Target { target: target.into(), met });
        self
    }

    pub fn text(&self) -> String {
        let figures = self.figures.iter().map(|(key, value)| {
            let shown = value.as_f64().map(number).or(value.as_str().map(String::from));
            vec![format!("  {key}"), shown.unwrap_or_else(|| value.to_string())]
        });
        let targets = self
            .targets
            .iter()
            .map(|target| vec![format!("  Target: {}", target.target), verdict(target.met).into()]);
        format!("{}\n{}", self.scenario, table(figures.chain(targets).collect()))
    }
}

pub fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "missed" }
}

pub fn number(value: f64) -> String {
    let decimals = match value.abs() {
        size if size >= 100.0 || size.fract() == 0.0 => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

/// The first column is aligned left, the others right. Rows may differ in length.
pub fn table(rows: Vec<Vec<String>>) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max().unwrap_or(0)
    };
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(column, cell)| match column {
            0 => format!("{cell:<0$}", width(0)),
            _ => format!("  {cell:>0$}", width(column)),
        });
        cells.collect::<String>() + "\n"
    };
    rows.iter().map(line).collect()
}
