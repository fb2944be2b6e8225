//! The gateway's listeners and its control port.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::serve::Listener;
use axum::{Json, Router};
use tokio::net::TcpListener;

use super::relay::Relay;
use super::wire::Wire;
use super::{Impairment, LinkState};
use crate::Service;

type Ends = [Service; 2];
type Links = Arc<BTreeMap<Ends, Arc<Wire>>>;
type Answer<T> = Result<T, (StatusCode, &'static str)>;

#[derive(Default)]
pub struct Gateway {
    links: BTreeMap<Ends, Arc<Wire>>,
}

impl Gateway {
    /// Starts carrying connections to `target`. Routes between the same two services are one link.
    pub fn forward(&mut self, mut listener: TcpListener, from: Option<Service>, to: Service, target: String) {
        let wire = from
            .map_or_else(Arc::default, |from| Arc::clone(self.links.entry(sorted([from, to])).or_default()));
        tokio::spawn(async move {
            loop {
                let (client, _) = Listener::accept(&mut listener).await;
                let (wire, target) = (Arc::clone(&wire), target.clone());
                tokio::spawn(async move { Relay::new(&wire, from, to).run(client, &target).await });
            }
        });
    }

    pub async fn serve_control(self, listener: TcpListener) -> io::Result<()> {
        let routes = Router::new()
            .route("/healthz", get(async || "ok"))
            .route("/links", get(list).delete(heal_all))
            .route("/links/{a}/{b}", get(show).put(impair))
            .route("/links/{a}/{b}/capture", get(captured).put(start_capture));
        axum::serve(listener, routes.with_state(Arc::new(self.links))).await
    }
}

fn sorted(mut ends: Ends) -> Ends {
    ends.sort();
    ends
}

fn find(links: &Links, ends: Ends) -> Answer<&Wire> {
    links.get(&sorted(ends)).map(Arc::as_ref).ok_or((StatusCode::NOT_FOUND, "there is no such link"))
}

fn state(ends: Ends, wire: &Wire) -> LinkState {
    let impairment = wire.condition.borrow().impairment.clone();
    LinkState { ends, impairment, stats: *wire.stats.lock() }
}

async fn list(State(links): State<Links>) -> Json<Vec<LinkState>> {
    Json(links.iter().map(|(&ends, wire)| state(ends, wire)).collect())
}

async fn heal_all(State(links): State<Links>) {
    links.values().for_each(|wire| wire.impair(Impairment::default()));
}

async fn show(State(links): State<Links>, Path(ends): Path<Ends>) -> Answer<Json<LinkState>> {
    Ok(Json(state(ends, find(&links, ends)?)))
}

async fn impair(
    State(links): State<Links>,
    Path(ends): Path<Ends>,
    Json(impairment): Json<Impairment>,
) -> Answer<Json<LinkState>> {
    let wire = find(&links, ends)?;
    wire.impair(impairment);
    Ok(Json(state(ends, wire)))
}

async fn start_capture(State(links): State<Links>, Path(ends): Path<Ends>) -> Answer<()> {
    find(&links, ends).map(Wire::start_capture)
}

async fn captured(State(links): State<Links>, Path(ends): Path<Ends>) -> Answer<Vec<u8>> {
    find(&links, ends)?.captured().map_err(|problem| (StatusCode::CONFLICT, problem))
}
