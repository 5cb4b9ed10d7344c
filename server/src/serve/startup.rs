//! Starting a server: opening its ports, loading its data, and starting its threads.

use std::fs::{self, File};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use anyhow::{Context, Result, anyhow};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tracing::{info, warn};
use zabra_config::Config;
use zabra_replica::{Booted, SessionPasswords, Settings, Shard, SharedState, Writer};
use zabra_storage::{OsDirectory, Store};
use zabra_wire::Address;
use zabra_zab::Port;

use super::threads::Threads;
use super::{dynamic_file, sasl_users};
use crate::admin::{self, Running, ServerHandle};
use crate::data::new_ensemble;
use crate::net::{self, Dialler, Transport};
use crate::process::clock;
use crate::runtime::{
    self, ClientAcceptor, EventLoop, LogMessage, LogWriter, Mailbox, OutputHandles, ResourceMonitor, ShardMessage,
    ShardWorker, WriterMessage, WriterWorker,
};

/// A client port that is open, and on which nothing is accepted yet.
struct ClientPort {
    address: Address,
    listener: TcpListener,
    transport: Transport,
}

/// Starts everything, and returns the handle of the log thread.
pub async fn start(
    server: &Arc<ServerHandle>,
    writer_loop: EventLoop<WriterMessage>,
    threads: &Threads,
) -> Result<Sender<LogMessage>> {
    let config = &server.config;
    // HTTP comes first, so that probes are answered however long the data takes to load.
    serve_http(server).await?;
    for tls in server.transports.all_tls() {
        tokio::spawn(tls.clone().reload_on_change());
    }
    if let Some(file) = &config.jaas_file {
        tokio::spawn(sasl_users::reload_on_change(file.clone(), config.replica.access.sasl_users.clone()));
    }
    let quorum_listener = match &config.peer_addresses {
        Some(addresses) => Some(net::bind(&addresses.quorum).await?),
        None => None,
    };

    let settings = Arc::new(settings_for_volume(server));
    let (store, booted) = load_data(server, &settings, quorum_listener.as_ref()).await?;
    let mut writer = Writer::new(settings.clone(), booted, rand::random(), clock::now());
    let monitor =
        ResourceMonitor::new(config.memory_limit, server.volume.snapshot_directory(), server.volume.log_directory());
    let resources = monitor.measure()?;
    info!("keeping within {} MiB of memory", resources.memory_limit >> 20);
    writer.note_resources(resources);
    if take_initialize_file(config)? {
        writer.bootstrap();
    }

    if let Some(quorum_listener) = quorum_listener
        && let Some(addresses) = &config.peer_addresses
    {
        let election_listener = net::bind(&addresses.election).await?;
        for (listener, port) in [(quorum_listener, Port::Quorum), (election_listener, Port::Election)] {
            let transport = server.transports.peer_ports.clone();
            tokio::spawn(runtime::accept_peers(listener, port, transport, server.writer.clone()));
        }
    }
    let client_ports = bind_client_ports(server).await?;

    let shards = start_shards(server, &settings, writer.shared(), threads)?;
    let handles = start_output_threads(server, store, monitor, shards.clone(), threads)?;
    let log = handles.log.clone();
    server.set_running(Running { shared: writer.shared().clone(), shards: shards.clone() });
    let worker = WriterWorker::new(writer, handles);
    threads.spawn("writer", || writer_loop.run(worker))?;
    accept_clients(config, client_ports, shards, threads)?;

    tokio::spawn(dynamic_file::keep_up_to_date(server.clone()));
    tokio::spawn(runtime::renew_ledger_periodically(log.clone()));
    Ok(log)
}

async fn serve_http(server: &Arc<ServerHandle>) -> Result<()> {
    let settings = &server.config.admin;
    if let Some(address) = &settings.metrics_address {
        tokio::spawn(admin::serve_metrics_port(net::bind(address).await?, server.clone()));
    }
    let Some(address) = &settings.address else { return Ok(()) };
    match net::bind(address).await {
        Ok(listener) => {
            tokio::spawn(admin::serve_admin_port(listener, server.clone()));
        }
        Err(error) if settings.is_required => return Err(error),
        Err(error) => warn!("running without HTTP, for which admin.serverPort can name another port: {error:#}"),
    }
    Ok(())
}

/// A directory that came from Apache may go back to Apache, so by default its sessions keep the kind of password that
/// they had.
fn settings_for_volume(server: &ServerHandle) -> Settings {
    let mut settings = server.config.replica.clone();
    if server.volume.label.from_apache && settings.access.session_passwords == SessionPasswords::SecretIfOurs {
        settings.access.session_passwords = SessionPasswords::AsBefore;
    }
    settings
}

/// Reads the data directory on a blocking thread, while this thread answers probes.
async fn load_data(
    server: &Arc<ServerHandle>,
    settings: &Arc<Settings>,
    quorum_listener: Option<&TcpListener>,
) -> Result<(Store<OsDirectory>, Booted)> {
    // Apache keeps every file by default, and the owner of a directory that came from Apache may rely on that.
    let purges = server.config.autopurge.unwrap_or(!server.volume.label.from_apache);
    let mut store = server.volume.store(purges.then_some(server.config.retained_snapshots));
    let server = server.clone();
    let settings = settings.clone();
    let loading = tokio::task::spawn_blocking(move || {
        new_ensemble::carry_out_pending_request(&server.config, &server.volume)?;
        let booted = zabra_replica::boot(&mut store, &settings).map_err(add_advice_on_damage)?;
        Ok((store, booted))
    });
    match quorum_listener {
        // An open quorum port shows `zabra restore` on another member that this server runs, and may have data. Other
        // servers call that port only to follow, so hanging up on them costs them no time.
        Some(listener) => net::hang_up_on_all_during(listener, loading).await?,
        None => loading.await?,
    }
}

/// Damage stops the start only where there is no other voter to copy from.
fn add_advice_on_damage(error: zabra_storage::Error) -> anyhow::Error {
    match error {
        zabra_storage::Error::Damaged { .. } => anyhow!(
            "{error}. There is no other voter to copy from: put the file back, or empty the directory and restore a \
             backup. If files were removed on purpose, remove zabra.ledger and zabra.synced.* too"
        ),
        error => error.into(),
    }
}

/// Removes Apache's `initialize` file, and returns whether there was one.
///
/// The file lets an empty server vote, once. It is removed durably before it takes effect, because a file that was left
/// behind would also give a vote to this server after it had lost its data.
fn take_initialize_file(config: &Config) -> Result<bool> {
    let path = config.log_dir.join("initialize");
    if !path.exists() {
        return Ok(false);
    }
    let removed = fs::remove_file(&path).and_then(|()| File::open(&config.log_dir)?.sync_all());
    removed.with_context(|| format!("cannot remove {}", path.display()))?;
    Ok(true)
}

async fn bind_client_ports(server: &ServerHandle) -> Result<Vec<ClientPort>> {
    let addresses = &server.config.client_ports;
    let mut ports = Vec::new();
    for (address, transport) in [
        (&addresses.plain, &server.transports.plain_client_port),
        (&addresses.secure, &server.transports.secure_client_port),
    ] {
        if let Some(address) = address {
            let listener = net::bind(address).await?;
            ports.push(ClientPort { address: address.clone(), listener, transport: transport.clone() });
        }
    }
    Ok(ports)
}

fn start_shards(
    server: &Arc<ServerHandle>,
    settings: &Arc<Settings>,
    shared: &Arc<SharedState>,
    threads: &Threads,
) -> Result<Vec<Mailbox<ShardMessage>>> {
    let mut mailboxes = Vec::new();
    for index in 0..settings.shards {
        let shard = Shard::new(settings.clone(), shared.clone(), index);
        let worker = ShardWorker::new(shard, server.writer.clone(), Box::new(admin::word_handler(server.clone())));
        let (mailbox, event_loop) = runtime::mailbox()?;
        threads.spawn(&format!("shard-{index}"), || event_loop.run(worker))?;
        mailboxes.push(mailbox);
    }
    Ok(mailboxes)
}

/// Starts the threads that carry out the writer's output. Each reports back to the writer's mailbox.
fn start_output_threads(
    server: &ServerHandle,
    store: Store<OsDirectory>,
    monitor: ResourceMonitor,
    shards: Vec<Mailbox<ShardMessage>>,
    threads: &Threads,
) -> Result<OutputHandles> {
    let (snapshot_writer, snapshots) = mpsc::channel();
    let directory = server.volume.snapshot_directory();
    let writer = server.writer.clone();
    threads.spawn("snapshots", || runtime::write_snapshots(directory, snapshots, writer))?;

    let (log, log_messages) = mpsc::channel();
    let log_writer = LogWriter::new(store, log_messages, snapshot_writer, server.writer.clone());
    threads.spawn("log", || log_writer.run())?;

    let (log_reader, reads) = mpsc::channel();
    let directory = server.volume.log_directory();
    let writer = server.writer.clone();
    threads.spawn("log-reader", || runtime::read_log_back(directory, reads, writer))?;

    let (garbage, values_to_free) = mpsc::channel();
    let writer = server.writer.clone();
    threads.spawn("resources", || monitor.run(values_to_free, writer))?;

    Ok(OutputHandles {
        shards,
        log,
        log_reader,
        garbage,
        dialler: Arc::new(Dialler::new(server.transports.dialled_peers.clone())),
        runtime: Handle::current(),
        writer: server.writer.clone(),
    })
}

fn accept_clients(
    config: &Config,
    ports: Vec<ClientPort>,
    shards: Vec<Mailbox<ShardMessage>>,
    threads: &Threads,
) -> Result<()> {
    let handshakes = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let acceptor = Arc::new(ClientAcceptor::new(config.connection_limits, shards, handshakes.handle().clone()));
    threads.spawn("handshakes", move || handshakes.block_on(std::future::pending()))?;
    for ClientPort { address, listener, transport } in ports {
        info!(tls = transport.tls().is_some(), "listening for clients on {address}");
        tokio::spawn(acceptor.clone().run(listener, transport));
    }
    Ok(())
}
