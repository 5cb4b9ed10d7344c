//! A server's HTTP port, for the commands: [`zabra_admin::Client`] made blocking, with errors that carry exit codes.

use std::io::{self, Read};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::{Stream, stream};
use tokio::runtime::Runtime;
use zabra_admin::{Client, Error, NewEpoch, Rebuild, Status, StatusCode, Timeouts, Tls};
use zabra_config::Config;
use zabra_wire::{Address, Epoch};

use super::exit::Exit;
use super::own_port::{OwnPort, Secrecy};
use super::tls::CallerTls;

const TIMEOUTS: Timeouts =
    Timeouts { connect: Duration::from_secs(3), status: Duration::from_secs(3), call: Duration::from_secs(30) };
const UPLOAD_CHUNK_BYTES: usize = 64 << 10;

/// The runtime is never dropped, because dropping it would wait for any lookup or read that a timeout has abandoned.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a new process has a few spare files")
});

/// Which calls have TLS, and with what.
#[derive(Clone, Default)]
pub struct AdminTls {
    /// For the server that a command is for.
    pub own: Option<CallerTls>,
    /// For calls that carry the token to the other members.
    pub others: Option<CallerTls>,
}

impl AdminTls {
    /// For calls to the other members that carry no secret. These go without TLS if the command's own server allows
    /// that, since a member of an earlier release speaks none on this port.
    pub fn for_status_of_others(&self) -> Option<CallerTls> {
        self.own.as_ref().and(self.others.clone())
    }
}

pub struct AdminPort {
    address: Address,
    client: Client,
    token: Option<String>,
    tls: AdminTls,
    /// Set if the address comes from zoo.cfg, which says nothing of who is listening there.
    own_port: Option<OwnPort>,
}

impl AdminPort {
    /// An address that the user has named, and that is taken at the user's word.
    pub fn at(address: Address, token: Option<String>, tls: AdminTls) -> Result<Self> {
        let mut client = Client::new(&address, TIMEOUTS);
        if let Some(token) = &token {
            client = client.with_token(token);
        }
        if let Some(tls) = &tls.own {
            client = client.with_tls(Tls::with_config(tls.config.clone(), &tls.name_for(&address.host)?.to_str())?);
        }
        Ok(Self { address, client, token, tls, own_port: None })
    }

    /// The port in a zoo.cfg. Fails unless that file's own server holds the port.
    pub fn own(own_port: OwnPort, token: Option<String>, tls: AdminTls) -> Result<Self> {
        let mut port = Self::at(own_port.address(), token, tls)?;
        port.own_port = Some(own_port);
        port.check_holder()?;
        Ok(port)
    }

    pub fn tls(&self) -> &AdminTls {
        &self.tls
    }

    pub fn number(&self) -> u16 {
        self.address.port
    }

    /// The server's zoo.cfg, if the port was found through that file.
    pub fn config(&self) -> Option<&Config> {
        self.own_port.as_ref().map(OwnPort::config)
    }

    pub fn status(&self) -> Result<Status> {
        self.wait_for(self.client.status())
    }

    pub fn top(&self, query: zabra_admin::TopQuery) -> Result<zabra_admin::Top> {
        self.call_with_token(self.client.top(query))
    }

    pub fn clients(&self, query: zabra_admin::ClientsQuery) -> Result<zabra_admin::Clients> {
        self.call_with_token(self.client.clients(query))
    }

    /// The same port on another member's host. It is sent the same token.
    pub fn of_other_member(&self, host: &str) -> Result<Self> {
        let address = Address { host: host.into(), port: self.address.port };
        Self::at(address, self.token.clone(), AdminTls { own: self.tls.others.clone(), others: None })
    }

    /// Returns the chunks of a backup, each of which is downloaded when it is asked for.
    pub fn backup(&self) -> Result<impl Iterator<Item = io::Result<Bytes>> + use<>> {
        let mut download = self.call_with_token(self.client.backup())?;
        Ok(std::iter::from_fn(move || RUNTIME.block_on(download.next_chunk()).map_err(io::Error::other).transpose()))
    }

    pub fn hand_over(&self, call: &zabra_admin::HandOver) -> Result<()> {
        self.call_with_token(self.client.hand_over(call))
    }

    pub fn restore(&self, backup: impl Read + Send + 'static, after: Epoch) -> Result<()> {
        self.call_with_token(self.client.restore(chunks_of(backup), NewEpoch { after_epoch: after.0 }))
    }

    pub fn rebuild(&self, call: &Rebuild, after: Epoch) -> Result<()> {
        self.call_with_token(self.client.rebuild(call, NewEpoch { after_epoch: after.0 }))
    }

    /// Checks the port again, because it may have changed hands while the other members were asked. A future does
    /// nothing until it is polled, so the token is sent only after the check.
    fn call_with_token<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Result<T> {
        self.check_holder()?;
        self.wait_for(call)
    }

    fn check_holder(&self) -> Result<()> {
        let secrecy = if self.token.is_some() { Secrecy::WithToken } else { Secrecy::WithoutToken };
        match &self.own_port {
            Some(port) => port.check(secrecy, || self.status()),
            None => Ok(()),
        }
    }

    fn wait_for<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Result<T> {
        let address = &self.address;
        RUNTIME.block_on(call).map_err(|error| match error {
            Error::Unreachable(_) | Error::TimedOut | Error::Untrusted(_) | Error::Tls(_) => {
                let cause = match &self.tls.own {
                    Some(tls) => tls.explain(&error, &address.host),
                    None => error.to_string(),
                };
                Exit::Unavailable.because(format!("{address}: {cause}"))
            }
            Error::Refused { status, reason } => exit_for(status).because(format!("{address}: {reason}")),
            Error::InvalidReply(_) => anyhow::Error::new(error).context(format!("{address} is not Zabra's HTTP port")),
            Error::InvalidRequest(_) => error.into(),
        })
    }
}

fn exit_for(refusal: StatusCode) -> Exit {
    match refusal {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Exit::Denied,
        StatusCode::SERVICE_UNAVAILABLE => Exit::Unavailable,
        StatusCode::CONFLICT => Exit::Conflict,
        // The only bad request that a command can make is the upload of a damaged backup.
        StatusCode::BAD_REQUEST => Exit::Damaged,
        _ => Exit::Failed,
    }
}

/// Each read runs on a blocking thread, so that the connection keeps sending while a slow pipe is read.
fn chunks_of(input: impl Read + Send + 'static) -> impl Stream<Item = io::Result<Bytes>> {
    stream::try_unfold(input, async |mut input| {
        let read = move || {
            let mut chunk = vec![0; UPLOAD_CHUNK_BYTES];
            let length = input.read(&mut chunk)?;
            chunk.truncate(length);
            Ok(if length == 0 { None } else { Some((Bytes::from(chunk), input)) })
        };
        tokio::task::spawn_blocking(read).await?
    })
}
