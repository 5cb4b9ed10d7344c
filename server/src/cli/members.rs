//! Asking an ensemble's members how they are.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::thread;

use zabra_admin::{Role, Status};
use zabra_wire::ServerId;
use zabra_zab::{Address, Member};

use super::api::{Api, PATIENCE};
use super::session::connect;
use super::target::reach;

pub type Members = BTreeMap<ServerId, Member>;

pub fn listed_in(status: &Status) -> Members {
    status.members.iter().filter_map(|member| Some((ServerId(member.id), member.address.parse().ok()?))).collect()
}

/// The reports of those that answer. Members are taken to share one HTTP port, and else are asked as Apache would be.
pub fn survey(members: &Members, except: ServerId, admin_port: Option<u16>) -> BTreeMap<ServerId, Status> {
    let ask = |id: ServerId, member: &Member| {
        let host = &member.quorum.host;
        let over_http = admin_port.and_then(|port| Api::new(Address { host: host.clone(), port }, None).status().ok());
        let by_word = || read_srvr(id, &ask_srvr(&reach(member.client.clone()?, Some(host)))?);
        Some((id, over_http.filter(|status| status.id == id.0).or_else(by_word)?))
    };
    thread::scope(|scope| {
        let others = members.iter().filter(|(id, _)| **id != except);
        let asking: Vec<_> = others.map(|(id, member)| scope.spawn(|| ask(*id, member))).collect();
        asking.into_iter().filter_map(|thread| thread.join().ok()?).collect()
    })
}

fn ask_srvr(address: &Address) -> Option<String> {
    let mut stream = connect(address).ok()?;
    let mut answer = String::new();
    stream.set_read_timeout(Some(PATIENCE)).and_then(|()| stream.write_all(b"srvr")).ok()?;
    stream.take(4096).read_to_string(&mut answer).ok().map(|_| answer)
}

/// The little that this word tells. `version` stays empty.
fn read_srvr(id: ServerId, answer: &str) -> Option<Status> {
    let field = |name: &str| answer.lines().find_map(|line| line.strip_prefix(name));
    let role = match field("Mode: ") {
        Some("leader" | "standalone") => Role::Leader,
        Some("follower") => Role::Follower,
        Some("observer") => Role::Observer,
        Some(_) => Role::Electing,
        None => answer.contains("not currently serving").then_some(Role::Electing)?,
    };
    let zxid = field("Zxid: 0x").and_then(|hex| u64::from_str_radix(hex, 16).ok()).unwrap_or(0);
    let connections = field("Connections: ").and_then(|count| count.parse().ok()).unwrap_or(0);
    Some(Status { id: id.0, role, zxid, last_logged: zxid, connections, ..Status::default() })
}
