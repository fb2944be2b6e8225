//! A trial's faults against its backlog and queue depth, laid out for the page to draw.

use std::collections::BTreeSet;
use std::path::Path;

use jiff::Timestamp;
use localdb_rig::{Event, EventKind, Service};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const READINGS_FILE: &str = "timeline.json";
pub const HISTORY_FILE: &str = "history.json";

const WIDTH: f64 = 600.0;
const PANEL_HEIGHT: f64 = 44.0;
const MAX_MARKS: usize = 30;

/// Both levels are None if the node did not answer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reading {
    pub at: Timestamp,
    pub node: Service,
    pub backlog: Option<u64>,
    pub pending: Option<u64>,
}

#[derive(Serialize)]
pub(super) struct Chart {
    width: f64,
    panel_height: f64,
    seconds: f64,
    nodes: BTreeSet<Service>,
    panels: Vec<Panel>,
    marks: Vec<Mark>,
    marks_left_out: usize,
}

#[derive(Serialize)]
struct Panel {
    title: &'static str,
    peak: u64,
    /// An SVG path for each node.
    paths: Vec<String>,
}

#[derive(Serialize)]
struct Mark {
    x: f64,
    seconds: f64,
    kind: EventKind,
    action: String,
    services: Vec<Service>,
}

type Level = fn(&Reading) -> Option<u64>;

impl Chart {
    pub fn read(evidence: &Path) -> Option<Self> {
        Self::of(&load(&evidence.join(READINGS_FILE))?, load(&evidence.join(HISTORY_FILE))?)
    }

    /// None unless there is a story: a fault, and a level that moved.
    fn of(readings: &[Reading], history: Vec<Event>) -> Option<Self> {
        let (start, end) = (readings.first()?.at, readings.last()?.at);
        let seconds = |at: Timestamp| at.duration_since(start).as_secs_f64().max(0.0);
        let x = |at| (WIDTH * seconds(at) / seconds(end).max(0.001)).min(WIDTH).round();

        let shown =
            |event: &Event| matches!(event.kind, EventKind::Fault | EventKind::Heal) && event.ended >= start;
        let mark = |Event { began, kind, action, services, .. }| Mark {
            x: x(began),
            seconds: seconds(began),
            kind,
            action,
            services,
        };
        let mut marks: Vec<_> = history.into_iter().filter(shown).map(mark).collect();
        let marks_left_out = marks.drain(MAX_MARKS.min(marks.len())..).count();

        let nodes: BTreeSet<_> = readings.iter().map(|reading| reading.node).collect();
        let levels: [(_, Level); 2] =
            [("Sync backlog", |reading| reading.backlog), ("Alarms queued", |reading| reading.pending)];
        let panel = |(title, level): (_, Level)| {
            let peak = readings.iter().filter_map(level).max().filter(|peak| *peak > 0)?;
            let y = |value: u64| (PANEL_HEIGHT * (1.0 - value as f64 / peak as f64)).round();
            let of_node = |node: &Service| {
                let own = readings.iter().filter(|reading| reading.node == *node);
                steps(own.map(|reading| level(reading).map(|value| (x(reading.at), y(value)))))
            };
            Some(Panel { title, peak, paths: nodes.iter().map(of_node).collect() })
        };
        let panels: Vec<_> = levels.into_iter().filter_map(panel).collect();

        let has_story = !panels.is_empty() && marks.iter().any(|mark| mark.kind == EventKind::Fault);
        let (width, panel_height, seconds) = (WIDTH, PANEL_HEIGHT, seconds(end));
        has_story.then_some(Self { width, panel_height, seconds, nodes, panels, marks, marks_left_out })
    }
}

fn load<T: DeserializeOwned>(path: &Path) -> Option<Vec<T>> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

/// A stepped line, broken wherever there is no point.
fn steps(points: impl Iterator<Item = Option<(f64, f64)>>) -> String {
    let (mut path, mut last) = (String::new(), None);
    for point in points {
        match (last, point) {
            (None, Some((x, y))) => path += &format!("M{x} {y}"),
            (Some(_), Some((x, y))) if last != point => path += &format!("H{x}V{y}"),
            _ => {}
        }
        last = point;
    }
    path
}

#[cfg(test)]
mod tests {
    use localdb_rig::A1;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn chart(backlogs: [Option<u64>; 5], kind: EventKind) -> Option<Chart> {
        let reading = |(backlog, second)| Reading { at: at(second), node: A1, backlog, pending: Some(0) };
        let event = Event {
            began: at(1),
            ended: at(2),
            kind,
            action: "kill".into(),
            services: vec![A1],
            error: None,
        };
        Chart::of(&backlogs.into_iter().zip(0..).map(reading).collect::<Vec<_>>(), vec![event])
    }

    #[test]
    fn a_silent_node_leaves_a_gap_and_a_chart_needs_a_fault_and_movement() {
        let moving = [Some(0), Some(8), None, Some(4), Some(0)];
        let Chart { panels, marks, .. } = chart(moving, EventKind::Fault).unwrap();
        assert_eq!((panels.len(), panels[0].paths[0].as_str()), (1, "M0 44H150V0M450 22H600V44"));
        assert_eq!(marks[0].x, 150.0);

        assert!(chart(moving, EventKind::Operation).is_none());
        assert!(chart([Some(0); 5], EventKind::Fault).is_none());
    }
}
