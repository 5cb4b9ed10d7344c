//! The client against small HTTP servers on loopback.

use std::future::pending;
use std::io::{BufRead, BufReader, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, Uri};
use axum::response::Redirect;
use axum::routing::{get, post};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use rustls::crypto::ring;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc;

use super::*;

const LONG: Timeouts = Timeouts::all(Duration::from_secs(60));
const HAND_OVER: HandOver = HandOver { epoch: 7, successor: Some(2) };

async fn client_of(router: Router, timeouts: Timeouts) -> Client {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(listener.local_addr().unwrap(), timeouts).with_token("secret");
    tokio::spawn(async { axum::serve(listener, router).await });
    client
}

/// A client whose server accepts every request, and describes each in one line.
async fn client_with_recorder() -> (Client, mpsc::UnboundedReceiver<String>) {
    let (recorder, requests) = mpsc::unbounded_channel();
    let record = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
        let credential = headers.get(AUTHORIZATION).map_or("-", |value| value.to_str().unwrap());
        recorder.send(format!("{method} {uri} [{credential}] {body}")).unwrap();
        axum::Json(Status { id: 4, ..Status::default() })
    };
    (client_of(Router::new().fallback(record), LONG).await, requests)
}

#[tokio::test]
async fn a_call_carries_the_token_and_a_request_for_status_does_not() {
    let (client, mut requests) = client_with_recorder().await;

    assert_eq!(client.status().await.unwrap().id, 4);
    assert_eq!(requests.recv().await.unwrap(), "GET /status [-] ");

    client.hand_over(&HAND_OVER).await.unwrap();
    assert_eq!(requests.recv().await.unwrap(), r#"POST /handover [Bearer secret] {"epoch":7,"successor":2}"#);
}

#[tokio::test]
async fn only_409_and_503_are_transient_refusals() {
    for (code, is_transient) in [(409, true), (503, true), (400, false), (401, false), (500, false)] {
        let status = StatusCode::from_u16(code).unwrap();
        let client = client_of(Router::new().fallback(async move || (status, "a reason\n")), LONG).await;
        let error = client.hand_over(&HAND_OVER).await.unwrap_err();
        assert_eq!(error.to_string(), format!("HTTP {status}: a reason"));
        assert_eq!(error.is_transient(), is_transient, "{error}");
    }
}

#[tokio::test]
async fn a_server_that_hangs_up_or_is_silent_is_a_transient_failure() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(listener.local_addr().unwrap(), LONG);
    tokio::spawn(async move { drop(listener.accept().await) });
    let error = client.status().await.unwrap_err();
    assert!(matches!(error, Error::Unreachable(_)) && error.is_transient(), "{error}");

    let short = Duration::from_millis(50);
    let client =
        client_of(Router::new().fallback(pending::<()>), Timeouts { status: short, call: short, ..LONG }).await;
    for error in [client.status().await.unwrap_err(), client.hand_over(&HAND_OVER).await.unwrap_err()] {
        assert!(matches!(error, Error::TimedOut) && error.is_transient(), "{error}");
    }
}

#[tokio::test]
async fn a_host_that_drops_packets_times_out_like_a_silent_server() {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let listener = socket.listen(0).unwrap();
    let address = listener.local_addr().unwrap();
    // Linux drops all attempts to connect while the queue of the listener is full.
    let _queued = TcpStream::connect(address).await.unwrap();
    let client = Client::new(address, Timeouts { connect: Duration::from_millis(50), ..LONG });
    let error = client.status().await.unwrap_err();
    assert!(matches!(error, Error::TimedOut), "{error}");
}

#[tokio::test]
async fn a_report_that_breaks_off_is_a_transient_failure() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let client = Client::new(listener.local_addr().unwrap(), LONG);
    std::thread::spawn(move || {
        let (mut connection, _) = listener.accept().unwrap();
        BufReader::new(&connection).lines().find(|line| line.as_ref().unwrap().is_empty());
        connection.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\n{").unwrap();
    });
    let error = client.status().await.unwrap_err();
    assert!(matches!(error, Error::Unreachable(_)), "{error}");
}

#[tokio::test]
async fn a_report_that_is_too_long_is_not_read() {
    let report = async || axum::Json(Status { version: "x".repeat(MAX_STATUS_BYTES), ..Status::default() });
    let client = client_of(Router::new().fallback(report), LONG).await;
    assert!(matches!(client.status().await, Err(Error::InvalidReply(_))));
}

#[tokio::test]
async fn a_redirect_is_a_refusal() {
    let router = Router::new().route(HANDOVER_PATH, post(async || Redirect::temporary("/other"))).fallback(async || ());
    let error = client_of(router, LONG).await.hand_over(&HAND_OVER).await.unwrap_err();
    assert!(matches!(error, Error::Refused { status: StatusCode::TEMPORARY_REDIRECT, .. }), "{error}");
}

#[tokio::test]
async fn a_restore_uploads_as_soon_as_the_server_accepts_it() {
    let (client, mut requests) = client_with_recorder().await;
    let backup = stream::iter(["one ", "two"].map(|chunk| Ok(Bytes::from(chunk))));
    let restored = timeout(LONG.call / 4, client.restore(backup, NewEpoch { after_epoch: 9 })).await;
    restored.expect("the upload waited for its timeout").unwrap();
    assert_eq!(requests.recv().await.unwrap(), "POST /restore?afterEpoch=9 [Bearer secret] one two");
}

#[tokio::test]
async fn a_refused_restore_reads_none_of_the_backup() {
    static WAS_READ: AtomicBool = AtomicBool::new(false);
    let client = client_of(Router::new().fallback(async || (StatusCode::CONFLICT, "has data")), LONG).await;
    let backup = stream::once(async {
        WAS_READ.store(true, Ordering::Relaxed);
        Ok(Bytes::new())
    });
    let error = client.restore(backup, NewEpoch::default()).await.unwrap_err();
    assert_eq!(error.to_string(), "HTTP 409 Conflict: has data");
    assert!(!WAS_READ.load(Ordering::Relaxed));
}

#[tokio::test]
async fn a_download_that_is_broken_off_is_an_error_and_not_an_end() {
    static BREAK_OFF: Notify = Notify::const_new();
    let backup = async || {
        let failure = stream::once(async {
            BREAK_OFF.notified().await;
            Err(io::Error::other("no memory"))
        });
        Body::from_stream(stream::iter([Ok("first")]).chain(failure))
    };
    let client = client_of(Router::new().route(BACKUP_PATH, get(backup)), LONG).await;

    let mut download = client.backup().await.unwrap();
    assert_eq!(download.next_chunk().await.unwrap().unwrap(), "first");
    BREAK_OFF.notify_one();
    assert!(download.next_chunk().await.is_err());
}

/// A server that accepts one call over TLS.
struct TlsServer {
    client: Client,
    certificate_pem: String,
    /// Ends with the lines of the request, as far as they have arrived.
    request: std::thread::JoinHandle<Vec<String>>,
}

/// The certificate is its own authority, as `openssl req -x509` makes it. Servers take that, and plain rustls does not.
fn tls_server(name: &str) -> TlsServer {
    let key = KeyPair::generate().unwrap();
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(rcgen::DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let certificate = params.self_signed(&key).unwrap();
    let config = ServerConfig::builder_with_provider(zabra_trust::crypto_provider(ring::DEFAULT_CIPHER_SUITES.into()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], key.serialize_der().try_into().unwrap())
        .unwrap();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let client = Client::new(listener.local_addr().unwrap(), LONG).with_token("secret");
    let request = std::thread::spawn(move || {
        let mut stream = StreamOwned::new(ServerConnection::new(config.into()).unwrap(), listener.accept().unwrap().0);
        let lines = BufReader::new(&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let lines = lines.collect();
        let _ = stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n");
        lines
    });
    TlsServer { client, certificate_pem: certificate.pem(), request }
}

#[tokio::test]
async fn over_tls_the_expected_name_is_apart_from_the_address() {
    let server = tls_server("zk-0.team.svc");
    let tls = Tls::new(server.certificate_pem.as_bytes(), "zk-0.team.svc").unwrap();
    server.client.with_tls(tls).backup().await.map(drop).unwrap();
    assert!(server.request.join().unwrap().contains(&"authorization: Bearer secret".into()));
}

#[tokio::test]
async fn a_server_with_another_name_or_authority_is_sent_nothing() {
    let [misnamed, foreign] = ["zk-0.other.svc", "zk-0.team.svc"].map(tls_server);
    let trusted = misnamed.certificate_pem.clone();
    for (server, cause) in
        [(misnamed, "it does not have the expected name"), (foreign, "no trusted authority has signed it")]
    {
        let tls = Tls::new(trusted.as_bytes(), "zk-0.team.svc").unwrap();
        let error = server.client.with_tls(tls).hand_over(&HAND_OVER).await.unwrap_err();
        assert_eq!(error.to_string(), format!("the server's certificate failed verification: {cause}"));
        assert!(!error.is_transient() && server.request.join().unwrap().is_empty());
    }
}

#[tokio::test]
async fn a_client_with_tls_never_falls_back_to_plain() {
    let (client, mut requests) = client_with_recorder().await;
    let authority = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    let tls = Tls::new(authority.as_bytes(), "zk-0.team.svc").unwrap();
    let error = client.with_tls(tls).hand_over(&HAND_OVER).await.unwrap_err();
    assert_eq!(error.to_string(), "TLS failed: the server speaks no TLS on this port");
    assert!(requests.try_recv().is_err());
}

#[test]
fn tls_needs_an_authority_and_a_valid_name() {
    let authority = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    assert!(matches!(Tls::new(b"not PEM", "zk"), Err(InvalidTls::Authorities(_))));
    assert!(matches!(Tls::new(authority.as_bytes(), "a b"), Err(InvalidTls::Name(_))));
}
