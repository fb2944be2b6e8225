//! The stub on loopback. Each test runs once for each protocol.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::TcpListener;

use super::proto::historian_client::HistorianClient;
use super::proto::{Event, WriteRequest};
use super::{Behaviour, Call, Delivery, Script, Summary, serve};
use crate::http::{CLIENT, control, control_json};
use crate::{PATIENCE, assets, wait_until};

struct Bench {
    protocol: &'static str,
    key: &'static str,
    nodes: String,
    control: String,
}

async fn both_protocols() -> [Bench; 2] {
    [Bench::start("grpc").await, Bench::start("http").await]
}

/// Spaced oddly, to show that it arrives byte for byte.
fn payload(id: &str) -> String {
    format!(r#"{{ "AlarmId" :"{id}"}}"#)
}

impl Bench {
    async fn start(protocol: &'static str) -> Self {
        let listen = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (nodes, control) = (listen().await, listen().await);
        let url = |listener: &TcpListener| format!("http://{}", listener.local_addr().unwrap());
        let bench = Self {
            protocol,
            key: assets::secret("historian-key"),
            nodes: url(&nodes),
            control: url(&control),
        };
        tokio::spawn(serve(nodes, control));
        bench
    }

    async fn script(&self, first: &[Behaviour], then: Behaviour) {
        control(CLIENT.put(&self.control).json(&Script { first: first.to_vec(), then })).await.unwrap();
    }

    async fn behave(&self, behaviour: Behaviour) {
        self.script(&[], behaviour).await;
    }

    /// The outcomes, "status N" with the HTTP status, or "no answer".
    async fn send(&self, ids: &[&str]) -> String {
        let answer =
            if self.protocol == "grpc" { self.send_grpc(ids).await } else { self.send_http(ids).await };
        answer.unwrap_or("no answer".to_owned())
    }

    async fn send_grpc(&self, ids: &[&str]) -> Option<String> {
        let events = ids.iter().map(|&id| Event { id: id.to_owned(), payload_json: payload(id) }).collect();
        let mut request = tonic::Request::new(WriteRequest { events });
        request.metadata_mut().insert("authorization", format!("Bearer {}", self.key).parse().unwrap());
        request.metadata_mut().insert("x-localdb-node", "sender".parse().unwrap());
        match HistorianClient::connect(self.nodes.clone()).await.ok()?.write(request).await {
            Ok(response) => {
                let outcomes = response.into_inner().outcomes.into_iter();
                let names = outcomes.map(|outcome| format!("{:?}", outcome.status()).to_lowercase());
                Some(names.collect::<Vec<_>>().join(" "))
            }
            Err(status) if status.code() == tonic::Code::Unauthenticated => Some("status 401".to_owned()),
            Err(status) if status.code() == tonic::Code::InvalidArgument => Some("status 400".to_owned()),
            Err(_) => None,
        }
    }

    async fn send_http(&self, ids: &[&str]) -> Option<String> {
        let items: Vec<_> =
            ids.iter().map(|id| format!(r#"{{"id":"{id}","event":{}}}"#, payload(id))).collect();
        let request = CLIENT.post(&self.nodes).bearer_auth(self.key).header("x-localdb-node", "sender");
        let request =
            request.header("content-type", "application/json").body(format!("[{}]", items.join(",")));
        let response = request.send().await.ok()?;
        if !response.status().is_success() {
            return Some(format!("status {}", response.status().as_u16()));
        }
        let body: Value = response.json().await.unwrap();
        let names =
            body["outcomes"].as_array().unwrap().iter().map(|outcome| outcome["status"].as_str().unwrap());
        Some(names.collect::<Vec<_>>().join(" "))
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> T {
        control_json(CLIENT.get(format!("{}{path}", self.control))).await.unwrap()
    }

    /// The stored ids, with a question mark on those that were not acknowledged.
    async fn stored(&self) -> String {
        let deliveries: Vec<Delivery> = self.get("/deliveries").await;
        let ids = deliveries.into_iter().map(|stored| stored.id + if stored.acknowledged { "" } else { "?" });
        ids.collect::<Vec<_>>().join(" ")
    }

    async fn heal_once_bitten(&self) {
        let summary = || async { Ok(self.get::<Summary>("/").await) };
        wait_until("a call hangs", PATIENCE, summary, |summary| summary.bites == 1).await.unwrap();
        self.behave(Behaviour::Normal).await;
    }
}

#[tokio::test]
async fn every_delivery_is_recorded_with_its_sender_and_outlasts_an_outage() {
    for bench in both_protocols().await {
        assert_eq!(bench.send(&["a", "b"]).await, "ack ack");
        bench.behave(Behaviour::Down).await;
        assert_eq!(bench.send(&["c"]).await, "no answer");
        bench.behave(Behaviour::Normal).await;
        assert_eq!(bench.send(&["a"]).await, "ack");

        assert_eq!(bench.stored().await, "a b a");
        assert_eq!(bench.get::<Summary>("/").await.distinct_ids, 2);
        let first = bench.get::<Vec<Delivery>>("/deliveries").await.remove(0);
        assert_eq!(
            [&first.sender, &first.protocol, &first.payload],
            ["sender", bench.protocol, &payload("a")]
        );
        let calls: Vec<Call> = bench.get("/calls").await;
        assert!(calls.iter().any(|call| call.answer == "down" && call.bitten));
    }
}

#[tokio::test]
async fn each_misbehaviour_answers_and_stores_as_it_says() {
    let containing = |text: &str| text.to_owned();
    let failing =
        |text| Behaviour::FailBatch { containing: containing(text), http_status: 400, grpc_code: 3 };
    for (behaviour, answer, stored, bites) in [
        (Behaviour::Slow(Duration::from_millis(1)), "ack ack", "good bad", 1),
        (Behaviour::RefuseKey, "status 401", "", 1),
        (Behaviour::Reject { containing: containing("bad") }, "ack permanent", "good", 1),
        (Behaviour::Reject { containing: containing("absent") }, "ack ack", "good bad", 0),
        (Behaviour::Retry { containing: containing("good") }, "retry ack", "bad", 1),
        (Behaviour::Fail { http_status: 400, grpc_code: 3 }, "status 400", "", 1),
        (failing("bad"), "status 400", "", 1),
        (failing("absent"), "ack ack", "good bad", 0),
        (Behaviour::AnswerShort, "ack", "", 1),
        (Behaviour::AcceptThenHangUp, "no answer", "good? bad?", 1),
        (Behaviour::AckAndForget, "ack ack", "", 1),
    ] {
        for bench in both_protocols().await {
            bench.behave(behaviour.clone()).await;
            let seen = (
                bench.send(&["good", "bad"]).await,
                bench.stored().await,
                bench.get::<Summary>("/").await.bites,
            );
            assert_eq!(
                seen,
                (answer.to_owned(), stored.to_owned(), bites),
                "{behaviour:?} over {}",
                bench.protocol
            );
        }
    }
}

#[tokio::test]
async fn a_wrong_key_is_refused_and_uses_up_no_script() {
    for bench in both_protocols().await {
        let bench = Bench { key: "wrong", ..bench };
        bench.script(&[Behaviour::AnswerShort], Behaviour::Normal).await;

        assert_eq!(bench.send(&["a"]).await, "status 401");
        let summary: Summary = bench.get("/").await;
        assert_eq!((summary.deliveries, summary.bites, summary.script.first.len()), (0, 0, 1));
    }
}

#[tokio::test]
async fn a_script_is_followed_call_by_call() {
    for bench in both_protocols().await {
        bench.script(&[Behaviour::Down, Behaviour::RefuseKey], Behaviour::Normal).await;
        for expected in ["no answer", "status 401", "ack", "ack"] {
            assert_eq!(bench.send(&["a"]).await, expected);
        }
    }
}

#[tokio::test]
async fn after_its_allowance_it_hangs_until_the_behaviour_changes() {
    for bench in both_protocols().await {
        bench.behave(Behaviour::AcceptThenHang { events: 3 }).await;
        assert_eq!(bench.send(&["a", "b"]).await, "ack ack");
        assert_eq!(bench.send(&["c", "d"]).await, "ack ack");

        assert_eq!(tokio::join!(bench.send(&["e"]), bench.heal_once_bitten()).0, "no answer");
        assert_eq!(bench.stored().await, "a b c d");
    }
}

#[tokio::test]
async fn a_slow_call_that_is_never_answered_is_stored_unacknowledged() {
    for bench in both_protocols().await {
        bench.behave(Behaviour::Slow(Duration::from_secs(3600))).await;
        assert_eq!(tokio::join!(bench.send(&["a"]), bench.heal_once_bitten()).0, "no answer");
        assert_eq!(bench.stored().await, "a?");
    }
}
