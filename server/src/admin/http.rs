//! The HTTP port's routes, and the credential that guards those that change something or reveal data.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use constant_time_eq::constant_time_eq;
use zabra_admin as api;

use super::{Server, backup, calls, commands, metrics};

pub type Shared = State<Arc<Server>>;

pub fn router(server: Arc<Server>) -> Router {
    Router::new()
        .route(api::FOUND_PATH, post(calls::found))
        .route(api::MEMBERS_PATH, post(calls::change_members))
        .route(api::HANDOVER_PATH, post(calls::hand_over))
        .route(api::SESSION_BOUNDS_PATH, post(calls::set_session_bounds))
        .route(api::BACKUP_PATH, get(backup::download))
        .route(api::RESTORE_PATH, post(backup::restore))
        .route(api::REBUILD_PATH, post(backup::rebuild))
        .route("/commands/snapshot", get(backup::download))
        .route("/commands/snap", get(backup::download))
        // Covers the routes above it.
        .route_layer(from_fn_with_state(server.clone(), require_token))
        .route(api::LIVENESS_PATH, get(async |State(server): Shared| probe(server.is_live(), &server)))
        .route(api::READINESS_PATH, get(async |State(server): Shared| probe(server.is_ready(), &server)))
        .route(api::STATUS_PATH, get(async |State(server): Shared| Json(server.status())))
        .route(api::METRICS_PATH, get(metrics::scrape))
        .route("/commands", get(commands::list))
        .route("/commands/", get(commands::list))
        .route("/commands/{name}", get(commands::run))
        .layer(DefaultBodyLimit::max(16 << 10))
        .with_state(server)
}

pub fn metrics_router(server: Arc<Server>) -> Router {
    Router::new().route(api::METRICS_PATH, get(metrics::scrape)).with_state(server)
}

fn probe(passes: bool, server: &Server) -> (StatusCode, String) {
    (if passes { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, format!("{:?}\n", server.role()))
}

pub fn has_token(server: &Server, headers: &HeaderMap) -> bool {
    let offered = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    offered
        .and_then(|offered| Some((offered, server.config.admin.token()?)))
        .is_some_and(|(offered, token)| constant_time_eq(offered, token.as_bytes()))
}

async fn require_token(State(server): Shared, request: Request, next: Next) -> Response {
    if server.config.admin.token_file.is_none() {
        (StatusCode::FORBIDDEN, "this call needs zabra.adminTokenFile in zoo.cfg\n").into_response()
    } else if has_token(&server, request.headers()) {
        next.run(request).await
    } else {
        (StatusCode::UNAUTHORIZED, "this call needs the admin token, as a bearer token\n").into_response()
    }
}
