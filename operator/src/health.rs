//! The operator's own probes.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use futures::FutureExt;
use kube::runtime::reflector::Store;
use tokio::net::TcpListener;

use crate::controller::Watched;

/// `/livez` answers from the thread that reconciles. `/readyz` holds once the resources have been listed, which
/// proves that the CRD and the permissions are in place.
pub async fn serve(port: u16, listed: Store<Watched>) -> io::Result<()> {
    let readiness = move || async move {
        match listed.wait_until_ready().now_or_never() {
            Some(Ok(())) => StatusCode::OK,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        }
    };
    let routes = Router::new().route("/livez", get(StatusCode::OK)).route("/readyz", get(readiness));
    // The first takes both families; the second is for nodes without IPv6.
    let wildcards = [IpAddr::from(Ipv6Addr::UNSPECIFIED), Ipv4Addr::UNSPECIFIED.into()];
    let listener = TcpListener::bind(&wildcards.map(|ip| SocketAddr::new(ip, port))[..]).await?;
    axum::serve(listener, routes).await
}
