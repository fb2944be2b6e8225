//! The HTTP client for everything behind the gateway.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Context;
use reqwest::{Client, RequestBuilder, Response};
use serde::de::DeserializeOwned;

use crate::Result;

const REQUEST_DEADLINE: Duration = Duration::from_secs(30);

/// Keeps no idle connection: one would be dead after a restart, and belongs to the runtime that opened it.
pub(crate) static CLIENT: LazyLock<Client> = LazyLock::new(|| {
    // Fails only if a provider is installed already, which serves as well.
    #[expect(deprecated, reason = "reqwest wants a provider even for plain HTTP")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .redirect(reqwest::redirect::Policy::none())
        .pool_max_idle_per_host(0)
        .timeout(REQUEST_DEADLINE)
        .build()
        .expect("the settings of the HTTP client are valid")
});

/// Calls the control port of the gateway or the stub.
pub(crate) async fn control(request: RequestBuilder) -> Result<Response> {
    Ok(request.send().await.and_then(Response::error_for_status).context("calling through the gateway")?)
}

pub(crate) async fn control_json<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    Ok(control(request).await?.json().await.context("reading the answer of a control port")?)
}
