//! Finds a server of central's URL that answers, as `psql` does.
//!
//! The driver goes through hosts too, but it waits without end on one that accepts and then says nothing, and it tries
//! only one of TLS and plain text. So it is given one address at a time.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use rand::seq::SliceRandom;
use tokio::sync::Notify;
use tokio_postgres::config::{Host, LoadBalanceHosts, SslMode};
use tokio_postgres::error::DbError;
use tokio_postgres::{AsyncMessage, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::{Central, CentralUrl, in_time, worded};
use crate::text::explain;

const DEFAULT_PORT: u16 = 5432;
/// For a name to resolve, and for each address beyond its `connect_timeout`.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);

/// Ends on the server, just before we give up, whatever we would leave behind: a query, a transaction, a dead link.
const SESSION_DEADLINES: &str =
    "SET statement_timeout = '4500ms'; SET idle_in_transaction_session_timeout = '60s';
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3";

impl Central {
    /// The error is that of the last address.
    pub async fn connect(url: &CentralUrl, cluster_id: &str) -> anyhow::Result<Self> {
        let (all, tls) = (&url.driver, url.trust.connector()?);
        let patience =
            all.get_connect_timeout().map_or(LOGIN_TIMEOUT, |time| time.saturating_add(LOGIN_TIMEOUT));
        let mut failure = anyhow!("its name has no address");
        for index in in_order(all, 0..all.get_hosts().len()) {
            let modes =
                if let Host::Tcp(_) = all.get_hosts()[index] { url.modes } else { &[SslMode::Disable] };
            let servers = servers(all, index).await.map_err(|error| failure = error).unwrap_or_default();
            for server in servers {
                match in_time(patience, log_in(server, modes, &tls, cluster_id)).await.flatten() {
                    Ok(central) => return Ok(central),
                    Err(error) => failure = error,
                }
            }
        }
        Err(failure)
    }
}

/// The settings for each address of one host.
async fn servers(all: &Config, index: usize) -> anyhow::Result<Vec<Config>> {
    let port = *all.get_ports().get(index).or(all.get_ports().first()).unwrap_or(&DEFAULT_PORT);
    let mut server = without_hosts(all);
    match &all.get_hosts()[index] {
        Host::Tcp(name) => server.host(name),
        Host::Unix(folder) => server.host_path(folder),
    }
    .port(port);
    let addresses: Vec<IpAddr> = match (all.get_hostaddrs().get(index), &all.get_hosts()[index]) {
        (Some(address), _) => vec![*address],
        (None, Host::Unix(_)) => return Ok(vec![server]),
        (None, Host::Tcp(name)) => {
            let found = in_time(LOGIN_TIMEOUT, tokio::net::lookup_host((name.as_str(), port))).await;
            found
                .and_then(|found| Ok(found?))
                .context("cannot resolve its name")?
                .map(|found| found.ip())
                .collect()
        }
    };
    Ok(in_order(all, addresses).into_iter().map(|address| server.clone().hostaddr(address).clone()).collect())
}

fn in_order<T>(all: &Config, items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    if all.get_load_balance_hosts() == LoadBalanceHosts::Random {
        items.shuffle(&mut rand::rng());
    }
    items
}

/// The driver can add a host to its settings, but not remove one.
fn without_hosts(all: &Config) -> Config {
    let mut rest = Config::new();
    all.get_user().map(|user| rest.user(user));
    all.get_password().map(|password| rest.password(password));
    all.get_dbname().map(|name| rest.dbname(name));
    all.get_options().map(|options| rest.options(options));
    all.get_application_name().map(|name| rest.application_name(name));
    all.get_connect_timeout().map(|time| rest.connect_timeout(*time));
    all.get_tcp_user_timeout().map(|time| rest.tcp_user_timeout(*time));
    all.get_keepalives_interval().map(|time| rest.keepalives_interval(time));
    all.get_keepalives_retries().map(|count| rest.keepalives_retries(count));
    rest.keepalives(all.get_keepalives())
        .keepalives_idle(all.get_keepalives_idle())
        .ssl_negotiation(all.get_ssl_negotiation())
        .target_session_attrs(all.get_target_session_attrs())
        .channel_binding(all.get_channel_binding());
    rest
}

async fn log_in(
    mut server: Config,
    modes: &[SslMode],
    tls: &MakeRustlsConnect,
    cluster_id: &str,
) -> anyhow::Result<Central> {
    let mut reasons = Vec::new();
    for mode in modes {
        let error = match open(server.ssl_mode(*mode), tls, cluster_id).await {
            Ok(central) => return Ok(central),
            Err(error) => error,
        };
        let is_final = !may_depend_on_tls(&error);
        reasons.push(explain(&*worded(error)));
        if is_final {
            break;
        }
    }
    reasons.dedup();
    Err(anyhow!(reasons.join("; then ")))
}

/// A failed handshake, or no line in `pg_hba.conf`. A password that failed must not be sent again in the clear, and
/// with LDAP or PAM only the server's routine tells the two apart.
fn may_depend_on_tls(error: &tokio_postgres::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref()).map(io::Error::kind);
    matches!(cause, Some(ErrorKind::InvalidData | ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset))
        || error.as_db_error().and_then(DbError::routine) == Some("ClientAuthentication")
}

async fn open(
    server: &Config,
    tls: &MakeRustlsConnect,
    cluster_id: &str,
) -> Result<Central, tokio_postgres::Error> {
    let (client, mut connection) = server.connect(tls.clone()).await?;
    let news = Arc::new(Notify::new());
    let (signal, cluster) = (news.clone(), cluster_id.to_owned());
    let task = tokio::spawn(async move {
        while let Some(Ok(message)) = std::future::poll_fn(|context| connection.poll_message(context)).await {
            if matches!(message, AsyncMessage::Notification(notice) if notice.payload() == cluster) {
                signal.notify_one();
            }
        }
        signal.notify_one();
    });
    let _connection = AbortOnDropHandle::new(task);
    client.batch_execute(SESSION_DEADLINES).await?;
    Ok(Central { client, cluster_id: cluster_id.into(), news, _connection })
}
