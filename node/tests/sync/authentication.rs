//! Keys, TLS and the interceptor.

use localdb_node::sync::proto::local_db_sync_client::LocalDbSyncClient;
use localdb_node::sync::proto::{Envelope, envelope};
use localdb_node::sync::{Keys, SyncOptions, Transport};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tonic::{Code, Request};

use crate::site::{KEY, Node, OTHER_KEY, Pair, dialling, key, options};

const TRANSPORTS: [Transport; 2] = [Transport::Tls, Transport::H2c];

async fn pair(transport: Transport, a: Keys, b: Keys) -> Pair {
    let with = |name, keys| SyncOptions { transport, keys, ..options(name) };
    Pair::start_with(with("a", a), with("b", b)).await
}

/// What a plain gRPC client gets with that `authorization` header.
async fn answer(node: &Node, authorization: Option<&str>) -> Code {
    let mut client = LocalDbSyncClient::connect(format!("http://{}", node.address())).await.unwrap();
    let mut request = Request::new(futures::stream::pending());
    if let Some(value) = authorization {
        request.metadata_mut().insert("authorization", value.parse().unwrap());
    }
    client.sync(request).await.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn the_interceptor_admits_exactly_the_key() {
    let node = Node::start(SyncOptions { transport: Transport::H2c, ..options("a") }).await;

    let (longer, shorter) = (format!("Bearer {KEY}x"), format!("Bearer {}", &KEY[..KEY.len() - 1]));
    for header in [None, Some(""), Some("Bearer"), Some(KEY), Some(&longer), Some(&shorter)] {
        assert_eq!(answer(&node, header).await, Code::PermissionDenied, "{header:?}");
    }
    assert_eq!(answer(&node, Some(&format!("Bearer {KEY}"))).await, Code::Ok);
}

#[tokio::test]
async fn a_node_with_no_fit_key_admits_nobody() {
    for unfit in [None, Some(""), Some("short")] {
        let keys = Keys::new(unfit, Some(KEY));
        let node = Node::start(SyncOptions { transport: Transport::H2c, keys, ..options("a") }).await;

        for offered in ["", "short", KEY] {
            assert_eq!(answer(&node, Some(&format!("Bearer {offered}"))).await, Code::PermissionDenied);
        }
        assert_eq!(node.concerns(), ["sync_closed"]);
        node.reports_error("api_key").await;
    }
}

#[tokio::test]
async fn a_wrong_key_replicates_nothing_and_both_nodes_say_why() {
    for transport in TRANSPORTS {
        let Pair { a, b, .. } = pair(transport, key(KEY), key(OTHER_KEY)).await;
        a.put("x").await;

        a.reports_error("key mismatch").await;
        b.reports_error("key mismatch").await;
        assert_eq!((b.rows(), b.sync.status().counters.connections), (0, 0));

        b.sync.set_keys(key(KEY));
        b.gets_rows(1).await;
    }
}

#[tokio::test]
async fn a_key_that_only_the_dialler_accepts_is_a_mismatch_too() {
    let Pair { a, b, .. } = pair(Transport::Tls, key(KEY), Keys::new(Some(OTHER_KEY), Some(KEY))).await;

    a.reports_error("key mismatch").await;
    b.reports_error("key mismatch").await;
}

#[tokio::test]
async fn keys_rotate_one_node_at_a_time_and_the_old_one_is_then_refused() {
    for transport in TRANSPORTS {
        let pair = pair(transport, key(KEY), key(KEY)).await.connected().await;
        let steps =
            [Keys::new(Some(KEY), Some(OTHER_KEY)), Keys::new(Some(OTHER_KEY), Some(KEY)), key(OTHER_KEY)];
        let mut written = 0;
        for keys in steps {
            for node in [&pair.a, &pair.b] {
                node.sync.set_keys(keys.clone());
                written += 1;
                pair.a.put(&written.to_string()).await;
                pair.b.gets_rows(written).await;
            }
        }
        assert_eq!(pair.b.sync.status().counters.auth_failures, 0);

        pair.b.sync.set_keys(key(KEY));
        pair.b.reports_error("key mismatch").await;
    }
}

#[tokio::test]
async fn tls_hides_the_key_and_the_rows_and_h2c_does_not() {
    for transport in TRANSPORTS {
        let pair = pair(transport, key(KEY), key(KEY)).await;
        pair.a.put("the recipe of kiln 3").await;
        pair.b.gets_rows(1).await;

        assert_eq!(pair.cable.carried("the recipe of kiln 3"), transport == Transport::H2c);
        assert!(transport == Transport::H2c || !pair.cable.carried(KEY));
    }
}

#[tokio::test]
async fn a_mix_of_transports_is_named() {
    let plain = |name| SyncOptions { transport: Transport::H2c, ..options(name) };

    Pair::start_with(options("a"), plain("b")).await.a.reports_error("same transport").await;
    Pair::start_with(plain("a"), options("b")).await.b.reports_error("same transport").await;
}

#[tokio::test]
async fn a_connection_that_never_shows_a_key_is_closed() {
    for transport in TRANSPORTS {
        let failover_after = std::time::Duration::from_millis(200);
        let node = Node::start(SyncOptions { transport, failover_after, ..options("a") }).await;

        let mut idler = TcpStream::connect(node.address()).await.unwrap();
        let closed = tokio::time::timeout(failover_after * 300, idler.read_to_end(&mut Vec::new())).await;
        assert!(closed.is_ok());
    }
}

#[tokio::test]
async fn idle_connections_make_way_for_the_peer() {
    let failover_after = std::time::Duration::from_hours(1);
    let node = Node::start(SyncOptions { failover_after, ..options("a") }).await;
    let mut idlers = Vec::new();
    for _ in 0..65 {
        idlers.push(TcpStream::connect(node.address()).await.unwrap());
    }
    node.reports_error("have shown no key").await;
    assert_eq!(idlers[0].read(&mut [0]).await.unwrap(), 0);

    let peer = Node::start(dialling(node.address(), options("b"))).await;

    peer.status_becomes("connected", |status| status.connected).await;
}

#[tokio::test]
async fn a_message_past_the_limit_ends_the_call() {
    let node = Node::start(SyncOptions { transport: Transport::H2c, ..options("a") }).await;
    let mut client = LocalDbSyncClient::connect(format!("http://{}", node.address())).await.unwrap();
    let large = Envelope { body: Some(envelope::Body::Frame(vec![0; 16 << 20].into())) };
    let mut request = Request::new(futures::stream::iter([large]));
    request.metadata_mut().insert("authorization", format!("Bearer {KEY}").parse().unwrap());

    let _call = client.sync(request).await;

    node.reports_error("the limit is: 16777216 bytes").await;
}
