//! Makes one call.

use std::error::Error;
use std::io;
use std::time::Duration;

use futures::stream::{self, StreamExt, TryStreamExt};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::GaiResolver;
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response};
use tower::ServiceExt;

use super::call::{Call, CallError, Inbox, Outbox};
use super::socket::{Handle, Socket};
use super::{MAX_MESSAGE_BYTES, WINDOW_BYTES, auth, tls};
use crate::sync::address::PeerAddress;
use crate::sync::keys::Keys;
use crate::sync::options::{SyncOptions, Transport};
use crate::sync::proto::local_db_sync_client::LocalDbSyncClient;

/// How long one of a name's addresses is tried alone, before the next joins in.
const HEAD_START: Duration = Duration::from_millis(50);

/// If the peer refuses the bearer key, that is the first thing in the call's inbox.
pub async fn dial(address: &PeerAddress, options: &SyncOptions, keys: Keys) -> Result<Call, CallError> {
    let socket = Handle::new(CancellationToken::new());
    let socket_guard = socket.close.clone().drop_guard();
    let connect = async { speak_http2(connect(address, options.transport, &keys, &socket).await?).await };
    let no_answer = |_| CallError::Lost(format!("cannot reach {address}: no answer"));
    let channel = timeout(options.silence_limit(), connect).await.map_err(no_answer)??;

    let (outbox, outgoing) = Outbox::new();
    let mut request = Request::new(outgoing);
    auth::present(&keys, request.metadata_mut());
    let mut client = LocalDbSyncClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let response = async move { client.sync(request).await.map(Response::into_inner) };
    let inbox =
        Inbox::new(stream::once(response).try_flatten().boxed(), socket.pulse, options.silence_limit());
    Ok(Call { inbox, outbox, keys, _socket: socket_guard })
}

async fn connect(
    address: &PeerAddress,
    transport: Transport,
    keys: &Keys,
    socket: &Handle,
) -> Result<Socket, CallError> {
    let unreachable =
        |error: &(dyn Error + 'static)| CallError::lost(&format!("cannot reach {address}"), error);
    let uri = format!("http://{address}").parse::<http::Uri>().map_err(|error| unreachable(&error))?;
    let tcp = connector(GaiResolver::new()).oneshot(uri).await.map_err(|error| unreachable(&error))?;
    let tcp = Socket::new(Box::new(tcp.into_inner()), socket);
    match transport {
        Transport::Tls => Ok(Socket::new(tls::connect(tcp, keys).await?, socket)),
        Transport::H2c => Ok(tcp),
    }
}

fn connector<R>(resolver: R) -> HttpConnector<R> {
    let mut connector = HttpConnector::new_with_resolver(resolver);
    connector.set_nodelay(true);
    connector.set_connection_attempt_delay(Some(HEAD_START));
    connector
}

async fn speak_http2(socket: Socket) -> Result<Channel, CallError> {
    // A channel reconnects by itself. This one must not: a new connection needs a new handshake.
    let mut socket = Some(TokioIo::new(socket));
    let once = tower::service_fn(move |_| {
        std::future::ready(socket.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
    });
    let endpoint = Endpoint::from_static("http://localdb-sync")
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES);
    endpoint
        .connect_with_connector(once)
        .await
        .map_err(|error| CallError::lost("the connection broke", &error))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use tokio::net::{TcpListener, TcpSocket, TcpStream};

    use super::*;

    #[tokio::test]
    async fn a_silent_first_address_is_passed_over() {
        let peer = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (second, silent) = (peer.local_addr().unwrap(), TcpSocket::new_v4().unwrap());
        let first = ([127, 0, 0, 2], second.port()).into();
        silent.bind(first).unwrap();
        let _full_backlog = (silent.listen(0).unwrap(), TcpStream::connect(first).await.unwrap());
        let resolver =
            tower::service_fn(move |_| std::future::ready(io::Result::Ok([first, second].into_iter())));

        let connecting =
            connector(resolver).oneshot(format!("http://peer:{}", second.port()).parse().unwrap());

        let tcp = timeout(Duration::from_secs(60), connecting).await.unwrap().unwrap();
        assert_eq!(tcp.inner().peer_addr().unwrap(), second);
    }
}
