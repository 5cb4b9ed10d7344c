//! A server that does no work: the floor under every figure.

use std::collections::HashMap;
use std::net::SocketAddr;

use anyhow::Result;
use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Token};
use zabra_wire::client::{ConnectResponse, ReplyHeader};
use zabra_wire::{Encode, ErrorCode, Put, Reader, Zxid, put_frame};

use crate::sessions::Connection;

const STAT_LENGTH: usize = 68;

pub fn run(address: SocketAddr, size: u32) -> Result<()> {
    let (mut poll, mut listener) = (Poll::new()?, TcpListener::bind(address)?);
    poll.registry().register(&mut listener, Token(0), Interest::READABLE)?;
    let (mut events, mut buffer, body) =
        (Events::with_capacity(1024), vec![0; 256 << 10], vec![0; 4 + size as usize + STAT_LENGTH]);
    let (mut connections, mut accepted) = (HashMap::new(), 0);
    loop {
        poll.poll(&mut events, None)?;
        for event in &events {
            let Some((connection, is_greeted)) = connections.get_mut(&event.token()) else {
                while let Ok((mut stream, _)) = listener.accept() {
                    accepted += 1;
                    stream.set_nodelay(true)?;
                    poll.registry().register(&mut stream, Token(accepted), Interest::READABLE | Interest::WRITABLE)?;
                    connections.insert(Token(accepted), (Connection::new(stream), false));
                }
                continue;
            };
            let received = connection.receive(&mut buffer, |frame, out| {
                let header = ReplyHeader { xid: Reader::new(frame).get()?, zxid: Zxid::ZERO, error: ErrorCode::OK };
                put_frame(out, |out| match std::mem::replace(is_greeted, true) {
                    true => out.put(header).extend_from_slice(&body),
                    false => ConnectResponse { timeout_ms: i32::MAX, ..ConnectResponse::EXPIRED }.encode(out),
                });
                Ok(())
            });
            if received.and_then(|()| connection.flush()).is_err() {
                connections.remove(&event.token());
            }
        }
    }
}
