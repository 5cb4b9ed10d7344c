//! The HTTP port's routes, and the token check on the routes that change something or reveal data.

use std::io::ErrorKind;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use zabra_admin as api;

use super::handle::ServerHandle;
use super::refusal::Refusal;
use super::status::status_of;
use super::{backup, calls, clients, commands, metrics, new_ensemble, top};
use crate::net::{self, HttpTransport, UnauthenticatedTasks};
use crate::process::RateLimitedLog;

/// The longest JSON body. The upload of a backup is a stream, which this limit does not apply to.
const MAX_BODY_BYTES: usize = 16 << 10;

/// Serves the whole admin API, for as long as the server runs.
pub async fn serve_admin_port(listener: TcpListener, server: Arc<ServerHandle>) {
    let with_token = Router::new()
        .route(api::BOOTSTRAP_PATH, post(calls::bootstrap))
        .route(api::MEMBERS_PATH, post(calls::change_members))
        .route(api::HANDOVER_PATH, post(calls::hand_over))
        .route(api::SESSION_BOUNDS_PATH, post(calls::set_session_bounds))
        .route(api::BACKUP_PATH, get(backup::download))
        .route(api::RESTORE_PATH, post(new_ensemble::restore))
        .route(api::REBUILD_PATH, post(new_ensemble::rebuild))
        .route(api::TOP_PATH, get(top::top))
        .route(api::CLIENTS_PATH, get(clients::list))
        .route("/commands/snapshot", get(backup::download))
        .route("/commands/snap", get(backup::download))
        .route_layer(from_fn_with_state(server.clone(), require_token));
    let open = Router::new()
        .route(api::LIVENESS_PATH, get(liveness))
        .route(api::READINESS_PATH, get(readiness))
        .route(api::STATUS_PATH, get(status))
        .route(api::METRICS_PATH, get(metrics::scrape))
        .route("/commands", get(commands::list))
        .route("/commands/", get(commands::list))
        // Each command has an access rule of its own.
        .route("/commands/{name}", get(commands::run));
    let transport = server.transports.admin_port.clone();
    let router = with_token.merge(open).layer(DefaultBodyLimit::max(MAX_BODY_BYTES)).with_state(server);
    serve(listener, transport, router).await;
}

/// Serves only the metrics, on the port of Apache's Prometheus provider.
pub async fn serve_metrics_port(listener: TcpListener, server: Arc<ServerHandle>) {
    let router = Router::new().route(api::METRICS_PATH, get(metrics::scrape)).with_state(server);
    serve(listener, HttpTransport::Plain, router).await;
}

async fn serve(listener: TcpListener, transport: HttpTransport, router: Router) {
    let log = Arc::new(RateLimitedLog::default());
    let mut connections = UnauthenticatedTasks::default();
    loop {
        let (socket, from) = net::accept(&listener).await;
        let transport = transport.clone();
        let service = TowerToHyperService::new(router.clone());
        let log = log.clone();
        // The handshake is part of the connection's own task, so a caller that stalls in it holds up nobody else.
        let task = async move {
            match transport.accept(socket).await {
                Ok(stream) => {
                    // With a timer, hyper closes a connection that sends no request for 30 s.
                    let connection =
                        http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service);
                    // An error concerns only this caller.
                    let _ = connection.await;
                }
                // Checks that only open a connection, as load balancers make, are not worth a warning.
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::TimedOut
                    ) => {}
                Err(error) => log.warn(format_args!("no TLS with {from} on the HTTP port: {error}")),
            }
        };
        connections.spawn(task).await;
    }
}

async fn require_token(
    State(server): State<Arc<ServerHandle>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if server.config.admin.token_file.is_none() {
        return Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "this call needs zabra.adminTokenFile in zoo.cfg when the server starts",
        ));
    }
    if !server.is_authorized(request.headers()) {
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, "this call needs the admin token, as a bearer token"));
    }
    Ok(next.run(request).await)
}

async fn liveness(State(server): State<Arc<ServerHandle>>) -> (StatusCode, String) {
    let status = if server.is_live() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, format!("{:?}\n", server.role()))
}

async fn readiness(State(server): State<Arc<ServerHandle>>) -> (StatusCode, String) {
    let status = if server.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, format!("{:?}\n", server.role()))
}

async fn status(State(server): State<Arc<ServerHandle>>) -> Json<api::Status> {
    Json(status_of(&server))
}
