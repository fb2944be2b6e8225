//! The name server behind the gateway's `dns: 127.0.0.1`.

use tokio::net::UdpSocket;

const IS_RESPONSE: u8 = 0x80;
const RECURSION_AVAILABLE: u8 = 0x80;
const NO_SUCH_NAME: u8 = 3;

/// Answers each query with "no such name".
///
/// The engine passes on the look-up of a stopped service, and stays silent if nobody answers. A connection to
/// that service would then hang for seconds, where a real host refuses at once.
pub async fn deny_every_name(socket: UdpSocket) {
    let mut message = [0; 512];
    while let Ok((length, asker)) = socket.recv_from(&mut message).await {
        message[2] |= IS_RESPONSE;
        message[3] = RECURSION_AVAILABLE | NO_SUCH_NAME;
        // An asker that misses the answer asks again.
        let _ = socket.send_to(&message[..length], asker).await;
    }
}
