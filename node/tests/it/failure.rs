//! A node of which one part has died or hangs.

use std::io;
use std::sync::{Arc, mpsc};

use futures::future::select_all;
use localdb_node::engine;
use localdb_node::http::{ErrorBody, Limits};
use localdb_node::running::Node;
use parking_lot::Mutex;
use reqwest::Method;
use secrecy::ExposeSecret;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tracing::Dispatch;

use crate::harness::{Historian, Machine, PATIENCE, Pair, event_json};

/// A log that makes the first task to write these words panic.
#[derive(Clone)]
struct Trap(Arc<Mutex<Option<&'static str>>>);

impl io::Write for Trap {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let sprung = self.0.lock().take_if(|words| String::from_utf8_lossy(line).contains(*words));
        assert_eq!(sprung, None, "the trap has sprung");
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_panic_in_the_drain_the_gate_or_sync_is_a_failure_of_the_node() {
    // With a single dispatcher, tracing would let another test's thread switch the trap's lines off.
    let _second = Dispatch::new(tracing_subscriber::registry());
    for words in ["alarm drain paused", "this node is now", "sync: connected"] {
        let pair = Pair::delivering_to(&Historian::new(), "auto").await;
        let _peer = pair.first.spawn().await;
        let trap = Trap(Arc::new(Mutex::new(Some(words))));
        let _log = tracing::subscriber::set_default(
            tracing_subscriber::fmt().with_writer(move || trap.clone()).finish(),
        );

        let mut node = Node::start(pair.second.config()).await.unwrap();

        let failure = timeout(PATIENCE, node.failure()).await.expect(words);
        assert!(format!("{failure:#}").contains("panicked"), "{failure:#}");
        node.shutdown().await;
    }
}

#[tokio::test]
async fn behind_a_stalled_writer_intake_is_bounded_and_status_and_shutdown_still_work() {
    let mut machine = Machine::new("a");
    machine.deliver_to(&Historian::new()).await.start().await;
    let (db, (stalled, is_stalled), (_resume, resumed)) =
        (machine.db().clone(), mpsc::channel(), mpsc::channel::<()>());
    std::thread::spawn(move || {
        db.write(|_| {
            stalled.send(()).unwrap();
            Ok::<_, engine::Error>(resumed.recv())
        })
    });
    is_stalled.recv().unwrap();

    let request = machine.request(Method::POST, "/v1/alarms").body(event_json("a"));
    let requests = (0..=Limits::default().jobs).map(|_| Box::pin(request.try_clone().unwrap().send()));
    let (first_answer, _, _waiting) = timeout(PATIENCE, select_all(requests)).await.unwrap();

    assert_eq!(first_answer.unwrap().json::<ErrorBody>().await.unwrap().code, "busy");
    // Senders that give up must not pile up on the connections that status needs.
    let token = machine.config().token().unwrap();
    let head = format!("POST /v1/alarms HTTP/1.1\r\nauthorization: Bearer {}\r\n\r\n", token.expose_secret());
    for _ in 0..Limits::default().connections {
        let mut sender = TcpStream::connect(machine.node().http_address()).await.unwrap();
        sender.write_all(head.as_bytes()).await.unwrap();
    }
    assert_eq!(machine.get("/v1/status").await.status(), 200);
    timeout(PATIENCE, machine.stop()).await.unwrap();
}
