//! Makes one call.

use std::io;

use futures::stream::{self, StreamExt, TryStreamExt};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response};

use super::call::{Call, CallError, Inbox, Outbox};
use super::socket::{Handle, Socket};
use super::{MAX_MESSAGE_BYTES, WINDOW_BYTES, auth, tls};
use crate::sync::address::PeerAddress;
use crate::sync::keys::Keys;
use crate::sync::options::{SyncOptions, Transport};
use crate::sync::proto::local_db_sync_client::LocalDbSyncClient;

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
    let unreachable = |error| CallError::lost(&format!("cannot reach {address}"), &error);
    let tcp = TcpStream::connect(address.to_string()).await.map_err(unreachable)?;
    tcp.set_nodelay(true).map_err(unreachable)?;
    let tcp = Socket::new(Box::new(tcp), socket);
    match transport {
        Transport::Tls => Ok(Socket::new(tls::connect(tcp, keys).await?, socket)),
        Transport::H2c => Ok(tcp),
    }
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
