//! The gateway on loopback, between sockets that the tests hold.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::{Gateway, Impairment, LinkState, LinkStats};
use crate::http::{CLIENT, control, control_json};
use crate::{A1, A2, PATIENCE, Service, wait_until};

/// A link on which site-a-1 dials site-a-2.
struct Bench {
    entrance: SocketAddr,
    exit: TcpListener,
    url: String,
}

impl Bench {
    async fn start() -> Self {
        let listen = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (entrance, exit, control) = (listen().await, listen().await, listen().await);
        let url = format!("http://{}/links/{A2}/{A1}", control.local_addr().unwrap());
        let bench = Self { entrance: entrance.local_addr().unwrap(), exit, url };
        let mut gateway = Gateway::default();
        gateway.forward(entrance, Some(A1), A2, bench.exit.local_addr().unwrap().to_string());
        tokio::spawn(gateway.serve_control(control));
        bench
    }

    async fn dial(&self) -> TcpStream {
        TcpStream::connect(self.entrance).await.unwrap()
    }

    async fn connect(&self) -> (TcpStream, TcpStream) {
        (self.dial().await, self.exit.accept().await.unwrap().0)
    }

    async fn impair(&self, impairment: Impairment) {
        control(CLIENT.put(&self.url).json(&impairment)).await.unwrap();
    }

    async fn silence(&self, senders: &[Service]) {
        self.impair(Impairment { silence: senders.to_vec(), ..Impairment::default() }).await;
    }

    async fn wait_for(&self, done: impl Fn(&LinkStats) -> bool) -> LinkStats {
        let state = || control_json::<LinkState>(CLIENT.get(&self.url));
        wait_until("the link's counters agree", PATIENCE, state, |state| done(&state.stats))
            .await
            .unwrap()
            .stats
    }
}

async fn expect(socket: &mut TcpStream, expected: &[u8]) {
    let mut received = vec![0; expected.len()];
    timeout(PATIENCE, socket.read_exact(&mut received)).await.unwrap().unwrap();
    assert!(received == expected);
}

async fn expect_reset(socket: &mut TcpStream) {
    let end = timeout(PATIENCE, socket.read_to_end(&mut Vec::new())).await.unwrap();
    assert_eq!(end.unwrap_err().kind(), ErrorKind::ConnectionReset);
}

fn expect_nothing_yet(socket: &TcpStream) {
    assert_eq!(socket.try_read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[tokio::test]
async fn a_sound_link_carries_bytes_and_a_half_close() {
    let bench = Bench::start().await;
    let (mut dialler, mut listener) = bench.connect().await;
    let message = crate::Artifact::seeded(1, 5 * crate::MIB);

    let (sent, ()) = tokio::join!(dialler.write_all(message.bytes()), expect(&mut listener, message.bytes()));
    sent.unwrap();
    dialler.shutdown().await.unwrap();
    assert_eq!(listener.read(&mut [0]).await.unwrap(), 0);
    listener.write_all(b"bye").await.unwrap();
    expect(&mut dialler, b"bye").await;

    drop(listener);
    let stats = bench.wait_for(|stats| stats.open == 0).await;
    assert_eq!(
        stats,
        LinkStats { connections: 1, open: 0, bytes: message.bytes().len() as u64 + 3, bites: 0 }
    );
}

#[tokio::test]
async fn a_reset_ends_open_and_new_connections_until_healed() {
    let bench = Bench::start().await;
    let (mut dialler, mut listener) = bench.connect().await;

    bench.impair(Impairment { reset: true, ..Impairment::default() }).await;
    expect_reset(&mut dialler).await;
    expect_reset(&mut listener).await;
    match TcpStream::connect(bench.entrance).await {
        Ok(mut socket) => expect_reset(&mut socket).await,
        Err(error) => assert_eq!(error.kind(), ErrorKind::ConnectionReset),
    }

    bench.impair(Impairment::default()).await;
    let (mut dialler, mut listener) = bench.connect().await;
    dialler.write_all(b"again").await.unwrap();
    expect(&mut listener, b"again").await;
}

#[tokio::test]
async fn a_black_hole_holds_bytes_and_closes_until_healed() {
    let bench = Bench::start().await;
    let (mut dialler, mut listener) = bench.connect().await;

    bench.silence(&[A1, A2]).await;
    dialler.write_all(b"held").await.unwrap();
    listener.shutdown().await.unwrap();
    assert_eq!(bench.wait_for(|stats| stats.bites == 2).await.bytes, 0);
    expect_nothing_yet(&dialler);
    expect_nothing_yet(&listener);

    bench.silence(&[]).await;
    expect(&mut listener, b"held").await;
    assert_eq!(dialler.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn an_attempt_abandoned_in_a_black_hole_never_arrives() {
    let bench = Bench::start().await;
    bench.silence(&[A1, A2]).await;
    bench.dial().await.write_all(b"stale").await.unwrap();
    bench.wait_for(|stats| stats.bites == 1).await;

    bench.silence(&[]).await;
    assert_eq!(bench.wait_for(|stats| stats.open == 0).await.bytes, 0);
}

#[tokio::test]
async fn a_one_way_link_still_carries_the_other_direction() {
    let bench = Bench::start().await;
    let (mut dialler, mut listener) = bench.connect().await;

    bench.silence(&[A2]).await;
    listener.write_all(b"held").await.unwrap();
    dialler.write_all(b"through").await.unwrap();
    expect(&mut listener, b"through").await;
    bench.wait_for(|stats| stats.bites == 1).await;
    expect_nothing_yet(&dialler);
}

#[tokio::test]
async fn delay_and_rate_limit_take_at_least_their_time() {
    let least = Duration::from_millis(200);
    for impairment in [
        Impairment { delay: least, ..Impairment::default() },
        Impairment { bytes_per_second: Some(5000), ..Impairment::default() },
    ] {
        let bench = Bench::start().await;
        let (mut dialler, mut listener) = bench.connect().await;
        bench.impair(impairment.clone()).await;

        let began = Instant::now();
        dialler.write_all(&[7; 1000]).await.unwrap();
        expect(&mut listener, &[7; 1000]).await;
        assert!(began.elapsed() >= least, "{impairment}");
    }
}

#[tokio::test]
async fn healing_releases_what_a_long_delay_holds() {
    let bench = Bench::start().await;
    let (mut dialler, mut listener) = bench.connect().await;
    bench.impair(Impairment { delay: Duration::from_secs(3600), ..Impairment::default() }).await;
    dialler.write_all(b"late").await.unwrap();
    bench.wait_for(|stats| stats.bites == 1).await;

    bench.impair(Impairment::default()).await;
    expect(&mut listener, b"late").await;
}

#[tokio::test]
async fn a_cut_counts_from_the_fault_and_meets_every_connection() {
    let bench = Bench::start().await;
    let mut first = bench.connect().await;
    first.0.write_all(&[0; 100]).await.unwrap();
    expect(&mut first.1, &[0; 100]).await;

    bench.impair(Impairment { cut_after_bytes: Some(10), ..Impairment::default() }).await;
    for (mut dialler, mut listener) in [first, bench.connect().await] {
        dialler.write_all(&[1; 50]).await.unwrap();
        expect_reset(&mut listener).await;
    }
    let stats = bench.wait_for(|stats| stats.open == 0).await;
    assert_eq!((stats.bytes, stats.bites), (120, 2));
}

#[tokio::test]
async fn a_capture_keeps_each_direction_in_one_piece() {
    let bench = Bench::start().await;
    let url = format!("{}/capture", bench.url);
    let (mut earlier, _listener) = bench.connect().await;
    assert!(control(CLIENT.get(&url)).await.is_err());

    control(CLIENT.put(&url)).await.unwrap();
    expect_reset(&mut earlier).await;
    let (mut dialler, mut listener) = bench.connect().await;
    for (question, answer) in [(b"sec", b"o"), (b"ret", b"k")] {
        dialler.write_all(question).await.unwrap();
        expect(&mut listener, question).await;
        listener.write_all(answer).await.unwrap();
        expect(&mut dialler, answer).await;
    }
    assert_eq!(control(CLIENT.get(&url)).await.unwrap().text().await.unwrap(), "secretok");
}
