//! The operator's own probes and metrics.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::controller::Context;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The probes answer from the thread that reconciles, once the resources could be listed.
/// A standby is ready too, or it would hold up a rollout.
pub async fn serve(port: u16, context: Arc<Context>) -> io::Result<()> {
    let metrics = async move || ([(CONTENT_TYPE, OPEN_METRICS)], context.metrics.to_text());
    let routes = Router::new()
        .route("/livez", get(StatusCode::OK))
        .route("/readyz", get(StatusCode::OK))
        .route("/metrics", get(metrics));
    // The first takes both families; the second is for nodes without IPv6.
    let wildcards = [IpAddr::from(Ipv6Addr::UNSPECIFIED), Ipv4Addr::UNSPECIFIED.into()];
    let listener = TcpListener::bind(&wildcards.map(|ip| SocketAddr::new(ip, port))[..]).await?;
    axum::serve(listener, routes).await
}
