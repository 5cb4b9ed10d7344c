//! Reads a history of operations on versioned registers, one JSON object a line, and has Porcupine judge it.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
struct Line {
    key: String,
    called: i64,
    /// `None` where the client never learned the outcome.
    returned: Option<i64>,
    /// `None` for a read.
    wrote: Option<i64>,
    if_version: Option<i32>,
    /// The value and version that the reply showed. A write that was refused has none.
    saw: Option<(i64, i32)>,
}

#[derive(Clone)]
struct Register;

impl Model for Register {
    type State = (i64, i32);
    type Op = Line;
    type Metadata = ();

    fn partition_operations(history: &[Operation<Self>]) -> Vec<Vec<Operation<Self>>> {
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        history.iter().for_each(|operation| by_key.entry(&operation.op.key).or_default().push(operation.clone()));
        by_key.into_values().collect()
    }

    fn init() -> (i64, i32) {
        (0, 0)
    }

    fn step(&(value, version): &(i64, i32), line: &Line) -> (bool, (i64, i32)) {
        let (shown, next) = match line.wrote {
            None => (Some((value, version)), (value, version)),
            Some(_) if line.if_version.is_some_and(|wanted| wanted != version) => (None, (value, version)),
            Some(new) => (Some((new, version + 1)), (new, version + 1)),
        };
        (line.returned.is_none() || line.saw == shown, next)
    }
}

fn main() -> Result<ExitCode, serde_json::Error> {
    let lines = serde_json::Deserializer::from_reader(std::io::stdin().lock()).into_iter::<Line>();
    let operation = |op: Line| {
        let (call_time, return_time) = (op.called, op.returned.unwrap_or(i64::MAX));
        Operation::<Register> { client_id: None, call_time, return_time, op, metadata: None }
    };
    let history = lines.map(|line| line.map(operation)).collect::<Result<Vec<_>, _>>()?;
    let result = check_operations_timeout(&history, Duration::from_secs(300));
    println!("{result:?}: {} operations", history.len());
    Ok(if result == CheckResult::Ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
