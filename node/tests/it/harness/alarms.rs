//! Alarms by label, a sink whose clock and turns the test owns, and the alarm verbs of a machine.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use localdb_node::alarms::{
    self, AlarmSink, AlarmStatus, DeadFilter, DeadLetter, Drained, Event, ReceiptStatus, SinkError,
    SinkOptions,
};
use localdb_node::concern::{Concern, Severity};
use localdb_node::engine::{self, Clock, Durability, LocalDb};
use localdb_node::gate::{Latch, Role};
use parking_lot::Mutex;
use reqwest::{Method, Response};
use serde_json::json;
use tempfile::TempDir;

use super::{Historian, Machine, Pair};

/// The label `pump.raise` is an event of the alarm `pump`.
pub fn event_json(label: &str) -> String {
    let alarm_id = label.split('.').next().unwrap();
    json!({ "AlarmId": alarm_id, "TimestampUtc": "2027-01-02T08:00:00Z", "Message": label }).to_string()
}

pub fn event(label: &str) -> Event {
    Event::parse(&event_json(label)).unwrap()
}

pub struct Sink {
    pub sink: AlarmSink,
    pub db: LocalDb,
    pub latch: Latch,
    pub historian: Historian,
    options: SinkOptions,
    now: Arc<Mutex<Timestamp>>,
    folder: TempDir,
}

impl Sink {
    pub fn new() -> Self {
        Self::with(SinkOptions::default())
    }

    pub fn with(options: SinkOptions) -> Self {
        Self::open(options, false)
    }

    /// Primary of a pair whose other node has never been seen.
    pub fn paired() -> Self {
        Self::open(SinkOptions::default(), true)
    }

    fn open(mut options: SinkOptions, paired: bool) -> Self {
        let folder = tempfile::Builder::new().prefix("alarm sink ").tempdir().unwrap();
        options.legacy_database = Some(folder.path().join("legacy.db"));
        let now = Arc::new(Mutex::new("2027-01-02T09:00:00Z".parse().unwrap()));
        let read_clock = now.clone();
        let clock = Clock::new(move || *read_clock.lock());
        let engine =
            engine::Options { paired, clock, durability: Durability::ProcessCrash, ..Default::default() };
        let db = LocalDb::open(folder.path().join("node.db"), engine).unwrap();
        alarms::create_tables(&db).unwrap();
        alarms::TABLES.iter().for_each(|table| db.register(table).unwrap());
        let (latch, historian) = (Latch::new(paired, Role::Primary), Historian::new());
        let sink =
            AlarmSink::open(db.clone(), options.clone(), latch.clone(), Some(Arc::new(historian.clone())));
        Self { sink, db, latch, historian, options, now, folder }
    }

    /// Forgets all that is not in the file, and looks for `legacy.db`.
    pub fn restart(&mut self) {
        alarms::create_tables(&self.db).unwrap();
        let historian = Arc::new(self.historian.clone());
        self.sink =
            AlarmSink::open(self.db.clone(), self.options.clone(), self.latch.clone(), Some(historian));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn pass_seconds(&self, seconds: i64) {
        *self.now.lock() += SignedDuration::from_secs(seconds);
    }

    pub fn offer(&self, labels: &[impl AsRef<str>]) -> Result<Vec<ReceiptStatus>, SinkError> {
        let receipts = self.sink.enqueue(labels.iter().map(|label| event(label.as_ref())).collect())?;
        Ok(receipts.into_iter().map(|receipt| receipt.status).collect())
    }

    pub fn give(&self, labels: &[impl AsRef<str>]) -> Vec<ReceiptStatus> {
        self.offer(labels).unwrap()
    }

    pub async fn turn(&self) -> Drained {
        self.sink.drain_once().await.unwrap()
    }

    /// Takes turns until one makes no progress or only repeats a failure. The clock stands still.
    pub async fn drain(&self) -> Drained {
        for _ in 0..1000 {
            match self.turn().await {
                Drained::Progress { .. } => {}
                other => return other,
            }
        }
        panic!("the drain never rests: {:?}", self.status());
    }

    pub async fn turns(&self, count: usize) {
        for _ in 0..count {
            self.turn().await;
        }
    }

    pub fn status(&self) -> AlarmStatus {
        self.sink.status().unwrap().0
    }

    /// Pending and dead, checked against the table itself.
    pub fn depth(&self) -> (u64, u64) {
        let AlarmStatus { pending, dead, .. } = self.status();
        let rows =
            |dead| self.column(&format!("SELECT id FROM alarm_sf_events WHERE dead_lettered = {dead}")).len();
        assert_eq!((pending, dead), (rows(0) as u64, rows(1) as u64), "the totals are wrong");
        (pending, dead)
    }

    pub fn concern(&self, code: &str) -> Option<Severity> {
        let concerns: Vec<Concern> = self.sink.status().unwrap().1;
        concerns.iter().find(|concern| concern.code == code).map(|concern| concern.severity)
    }

    pub fn dead(&self) -> Vec<DeadLetter> {
        self.sink.dead_letters(&DeadFilter::default(), None, 1000).unwrap().dead
    }

    pub fn column(&self, select: &str) -> Vec<String> {
        let read = |reader: &rusqlite::Connection| -> engine::Result<_> {
            Ok(reader.prepare(select)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
        };
        self.db.read(read).unwrap()
    }

    /// The labels of the events that have spent an attempt.
    pub fn charged(&self) -> Vec<String> {
        self.column(
            "SELECT payload_json ->> 'Message' FROM alarm_sf_events WHERE attempt_count > 0 ORDER BY 1",
        )
    }
}

impl Machine {
    pub async fn deliver_to(&mut self, historian: &Historian) -> &mut Self {
        self.set("alarm_historian.enabled", true).set("alarm_historian.protocol", "http");
        self.set("alarm_historian.endpoint", historian.serve().await)
    }

    pub async fn post(&self, path: &str, body: impl Into<reqwest::Body>) -> Response {
        self.request(Method::POST, path).body(body).send().await.unwrap()
    }

    pub async fn give(&self, labels: &[impl AsRef<str>]) {
        let lines: Vec<_> = labels.iter().map(|label| event_json(label.as_ref())).collect();
        self.post("/v1/alarms", lines.join("\n")).await.error_for_status().unwrap();
    }

    pub async fn appoint(&self, role: &str, ttl: &str) -> Response {
        let snapshot = json!({ "role": role, "ttl": ttl });
        self.request(Method::PUT, "/v1/redundancy").json(&snapshot).send().await.unwrap()
    }

    pub async fn wait_for_role(&self, role: Role) {
        self.wait_for(|status| status.role == role).await;
    }

    pub async fn wait_for_depth(&self, pending: u64, dead: u64) {
        self.wait_for(|status| (status.alarms.pending, status.alarms.dead) == (pending, dead)).await;
    }
}

impl Pair {
    /// Not started. The silence that makes a node take over is too long to happen by accident.
    pub async fn delivering_to(historian: &Historian, mode: &str) -> Self {
        let mut pair = Self::new();
        for machine in [&mut pair.first, &mut pair.second] {
            machine
                .deliver_to(historian)
                .await
                .set("redundancy.mode", mode)
                .set("redundancy.failover_after", "60s");
        }
        pair
    }
}
