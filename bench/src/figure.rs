//! What is measured, what it has to reach, and whether it did.

use serde::Serialize;

/// The subject that every other one is compared with.
pub const LOCALDB: &str = "LocalDb";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Seconds,
    /// The only unit of which more is better.
    PerSecond,
    Bytes,
    ShareOfCore,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Target {
    /// A multiple of the peer's median or, with no peer, a value in the figure's unit.
    pub bound: f64,
    pub peer: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    name: &'static str,
    unit: Unit,
    must: Option<Target>,
    goal: Option<Target>,
}

pub const fn times(bound: f64, peer: &'static str) -> Target {
    Target { bound, peer: Some(peer) }
}

pub const fn absolute(bound: f64) -> Target {
    Target { bound, peer: None }
}

impl Figure {
    pub const fn new(name: &'static str, unit: Unit) -> Self {
        Self { name, unit, must: None, goal: None }
    }

    pub const fn must(self, target: Target) -> Self {
        Self { must: Some(target), ..self }
    }

    pub const fn goal(self, target: Target) -> Self {
        Self { goal: Some(target), ..self }
    }
}

/// Every value taken, in the order in which figures and subjects first came up.
#[derive(Default)]
pub struct Samples(Vec<(Figure, Vec<Series>)>);

#[derive(Debug, Serialize)]
pub struct Series {
    pub subject: &'static str,
    pub median: f64,
    pub samples: Vec<f64>,
}

#[derive(Debug, Serialize)]
pub struct FigureResult {
    pub name: &'static str,
    pub unit: Unit,
    pub series: Vec<Series>,
    pub must: Option<Verdict>,
    pub goal: Option<Verdict>,
}

#[derive(Debug, Serialize)]
pub struct Verdict {
    #[serde(flatten)]
    pub target: Target,
    pub met: bool,
}

impl Samples {
    pub fn add(&mut self, figure: Figure, subject: &'static str, value: f64) {
        let (_, all) = find_or_push(&mut self.0, |(known, _)| *known == figure, (figure, Vec::new()));
        let empty = Series { subject, median: value, samples: Vec::new() };
        let series = find_or_push(all, |series| series.subject == subject, empty);
        series.samples.push(value);
        series.median = median(&series.samples);
    }

    pub fn into_results(self) -> Vec<FigureResult> {
        let judged = |(Figure { name, unit, must, goal }, series)| {
            let result = FigureResult { name, unit, series, must: None, goal: None };
            let judge = |target| Verdict { target, met: result.meets(target) };
            FigureResult { must: must.map(judge), goal: goal.map(judge), ..result }
        };
        self.0.into_iter().map(judged).collect()
    }
}

impl FigureResult {
    pub fn median_of(&self, subject: &str) -> Option<f64> {
        self.series.iter().find(|series| series.subject == subject).map(|series| series.median)
    }

    /// A target that lacks a sample is not met.
    fn meets(&self, target: Target) -> bool {
        let scale = target.peer.map_or(Some(1.0), |peer| self.median_of(peer));
        self.median_of(LOCALDB).zip(scale).is_some_and(|(ours, scale)| match self.unit {
            Unit::PerSecond => ours >= target.bound * scale,
            Unit::Seconds | Unit::Bytes | Unit::ShareOfCore => ours <= target.bound * scale,
        })
    }
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

/// Interpolates between the two nearest values. There must be at least one.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = share * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}

fn find_or_push<T>(items: &mut Vec<T>, is_it: impl Fn(&T) -> bool, new: T) -> &mut T {
    let position = items.iter().position(is_it).unwrap_or_else(|| {
        items.push(new);
        items.len() - 1
    });
    &mut items[position]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdicts(figure: Figure, ours: &[f64], theirs: &[f64]) -> (bool, bool) {
        let mut samples = Samples::default();
        ours.iter().for_each(|&value| samples.add(figure, LOCALDB, value));
        theirs.iter().for_each(|&value| samples.add(figure, "peer", value));
        let result = samples.into_results().remove(0);
        (result.must.unwrap().met, result.goal.unwrap().met)
    }

    #[test]
    fn a_time_is_judged_by_its_median_and_less_is_better() {
        let time = Figure::new("time", Unit::Seconds).must(times(1.5, "peer")).goal(times(1.2, "peer"));
        assert_eq!(verdicts(time, &[2.8, 90.0, 2.0], &[2.0]), (true, false));
        assert_eq!(verdicts(time, &[1.0], &[]), (false, false));
    }

    #[test]
    fn of_a_rate_more_is_better() {
        let rate = Figure::new("rate", Unit::PerSecond).must(times(2.0, "peer")).goal(absolute(500.0));
        assert_eq!(verdicts(rate, &[200.0, 400.0], &[150.0]), (true, false));
        assert_eq!(verdicts(rate, &[600.0], &[400.0]), (false, true));
    }
}
