//! The `historian.v1.Historian` service.

use std::error::Error as _;
use std::time::Duration;

use http::{HeaderMap, Response, StatusCode};
use rustls::RootCertStore;
use tonic::metadata::MetadataMap;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Status};
use tower::{BoxError, ServiceExt};

use self::proto::historian_client::HistorianClient;
use self::proto::outcome::Status as Answer;
use super::{Event, Failure, HistorianOptions, MAX_REPLY_BYTES, Outcome, Reply, SetupError};
use crate::text::root_cause;

/// Generated from `proto/historian.proto`.
pub mod proto {
    tonic::include_proto!("historian.v1");
}

/// gRPC has no code for an oversized message, and its libraries each word it differently.
const TOO_LARGE: [&str; 4] =
    ["too large", "larger than max", "exceeds maximum size", "maximum configured message size"];
const MAX_PING_WAIT: Duration = Duration::from_secs(10);

pub(super) struct Client {
    channel: Channel,
    metadata: MetadataMap,
}

impl Client {
    pub fn new(
        options: &HistorianOptions,
        headers: HeaderMap,
        roots: RootCertStore,
    ) -> Result<Self, SetupError> {
        let unusable = |error: tonic::transport::Error| SetupError::Client(root_cause(&error));
        // Calls share one connection. Without pings, one that went silent would time out every
        // later call until TCP gave up on it.
        let mut endpoint = Endpoint::from_shared(options.endpoint.to_string())
            .map_err(unusable)?
            .connect_timeout(options.connect_timeout())
            // The reason for a refusal travels as a header.
            .http2_max_header_list_size(MAX_REPLY_BYTES as u32)
            .http2_keep_alive_interval(options.call_timeout)
            .keep_alive_timeout(options.call_timeout.min(MAX_PING_WAIT));
        if options.endpoint.scheme() == "https" {
            let tls = ClientTlsConfig::new().trust_anchors(roots.roots).timeout(options.connect_timeout());
            endpoint = endpoint.tls_config(tls).map_err(unusable)?;
        }
        Ok(Self { channel: endpoint.connect_lazy(), metadata: MetadataMap::from_headers(headers) })
    }

    pub async fn write(&self, events: Vec<Event>) -> Reply {
        let mut request = Request::new(proto::WriteRequest { events });
        *request.metadata_mut() = self.metadata.clone();
        let mut service = HistorianClient::new(self.channel.clone().map_result(unless_too_large))
            .max_decoding_message_size(MAX_REPLY_BYTES);
        let response = service.write(request).await.map_err(|status| failure(&status))?;
        response.into_inner().outcomes.into_iter().map(outcome).collect()
    }
}

/// A proxy in front of the historian refuses a large batch in HTTP's words, which tonic takes for a broken reply.
fn unless_too_large<Body>(
    reply: Result<Response<Body>, tonic::transport::Error>,
) -> Result<Response<Body>, BoxError> {
    let response = reply?;
    if response.status() == StatusCode::PAYLOAD_TOO_LARGE {
        return Err(Status::resource_exhausted(format!("HTTP {}", response.status())).into());
    }
    Ok(response)
}

fn outcome(outcome: proto::Outcome) -> Result<Outcome, Failure> {
    match outcome.status() {
        Answer::Ack => Ok(Outcome::Ack),
        Answer::Retry => Ok(Outcome::Retry(outcome.error)),
        Answer::Permanent => Ok(Outcome::Permanent(outcome.error)),
        Answer::Unspecified => {
            Err(Failure::Outage(format!("an outcome has the unknown status {}", outcome.status)))
        }
    }
}

fn failure(status: &Status) -> Failure {
    let detail = status.source().map_or_else(|| status.message().to_owned(), root_cause);
    let reason = format!("gRPC {:?}: {detail}", status.code());
    let refused = match status.code() {
        Code::InvalidArgument => true,
        Code::ResourceExhausted | Code::OutOfRange => request_too_large(status.message()),
        _ => false,
    };
    if refused { Failure::Refused(reason) } else { Failure::Outage(reason) }
}

fn request_too_large(message: &str) -> bool {
    // tonic reports our own limit on replies in the same words as a server's limit on requests.
    let about_the_reply = message.contains(&format!("the limit is: {MAX_REPLY_BYTES} bytes"));
    let message = message.to_ascii_lowercase();
    !about_the_reply && TOO_LARGE.iter().any(|words| message.contains(words))
}
