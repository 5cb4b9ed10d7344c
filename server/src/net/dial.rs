//! Calling other servers. Each call has its own task, so a host that does not answer holds up no other.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::net::{TcpStream, lookup_host};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use zabra_zab::{Address, LinkId};

use super::CoreMessage;
use super::listen::into_mio;
use crate::mailbox::Mailbox;

/// A new attempt does better than a repeated SYN, which a Service sends to the same dead pod.
const CONNECT_TIME: Duration = Duration::from_millis(900);
/// When DNS takes longer than this, its last answer is used.
const LOOKUP_TIME: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Dialler {
    runtime: Handle,
    core: Mailbox<CoreMessage>,
    last_answers: Arc<Mutex<HashMap<String, Vec<SocketAddr>>>>,
}

impl Dialler {
    pub fn new(core: Mailbox<CoreMessage>) -> Self {
        Self { runtime: Handle::current(), core, last_answers: Arc::default() }
    }

    pub fn dial(&self, link: LinkId, address: Address) -> AbortHandle {
        let this = self.clone();
        let task = self.runtime.spawn(async move {
            let stream =
                this.connect(&address).await.inspect_err(|error| tracing::debug!("cannot reach {address}: {error}"));
            this.core.send(CoreMessage::Dialled(link, stream.ok()));
        });
        task.abort_handle()
    }

    async fn connect(&self, address: &Address) -> io::Result<mio::net::TcpStream> {
        let mut failure = io::Error::from(io::ErrorKind::NotFound);
        for candidate in self.resolve(address).await? {
            match timeout(CONNECT_TIME, TcpStream::connect(candidate)).await.unwrap_or_else(|late| Err(late.into())) {
                Ok(stream) => return into_mio(stream),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn resolve(&self, address: &Address) -> io::Result<Vec<SocketAddr>> {
        let (name, answers) = (address.to_string(), self.last_answers.clone());
        let last_answer = answers.lock().get(&name).cloned();
        // A task of its own, so that a slow answer is there for the next call even if this one is given up.
        let lookup = tokio::spawn(async move {
            let found: Vec<_> = lookup_host(&name).await?.collect();
            answers.lock().insert(name, found.clone());
            Ok(found)
        });
        match last_answer {
            Some(last_answer) => timeout(LOOKUP_TIME, lookup).await.unwrap_or(Ok(Ok(last_answer)))?,
            None => lookup.await?,
        }
    }
}
