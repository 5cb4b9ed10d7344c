//! One change, pushed to many watching connections.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use zabra_wire::client::{EVENT_XID, ReplyHeader};
use zabra_wire::{ErrorCode, OpCode, Reader};

use crate::nodes::{Nodes, ROOT};
use crate::sessions::Sessions;

pub fn run(servers: &[String], nodes: &Nodes, connections: usize, rounds: usize) -> Result<Value> {
    ensure!(connections > 0 && rounds > 0, "there is nothing to measure");
    let mut sessions = Sessions::open(servers, connections)?;
    let mut times = Vec::new();
    for _ in 0..rounds {
        let replies = sessions.ask_all(|out| nodes.put_request(out, 1, OpCode::GET_DATA, ROOT, true))?;
        ensure!(
            replies.iter().all(|reply| reply.error == ErrorCode::OK),
            "cannot watch {}: run `create` first",
            nodes.root
        );
        // The servers finish what the reads left them to do.
        std::thread::sleep(Duration::from_millis(300));
        let (start, writer) = (Instant::now(), &mut sessions.connections[0]);
        nodes.put_request(&mut writer.output, 2, OpCode::SET_DATA, ROOT, false);
        writer.flush()?;
        let (mut events, mut replies) = (0, 0);
        while events < connections || replies == 0 {
            sessions.exchange(Duration::from_secs(1), |_, frame, _| {
                let header: ReplyHeader = Reader::new(frame).get()?;
                *if header.xid == EVENT_XID { &mut events } else { &mut replies } += 1;
                Ok(())
            })?;
        }
        times.push(start.elapsed());
    }
    sessions.close();
    times.sort();
    Ok(json!({"medianMilliseconds": times[rounds / 2].as_secs_f64() * 1000.0}))
}
