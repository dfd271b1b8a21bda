//! The registers' calls, against a model of one versioned value.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};

use crate::history::{History, Step};

const SEARCH_LIMIT: Duration = Duration::from_secs(120);

#[derive(Clone)]
struct Register;

impl Model for Register {
    /// The version and the value.
    type State = (u64, u64);
    type Op = Step;
    type Metadata = ();

    fn init() -> (u64, u64) {
        (0, 0)
    }

    fn step(&state: &(u64, u64), step: &Step) -> (bool, (u64, u64)) {
        let holds = |condition: Option<u64>| condition.is_none_or(|version| version == state.0);
        match *step {
            Step::Read { version, value } => (state == (version, value), state),
            Step::Wrote { value, if_version, version } => {
                (holds(if_version) && version == state.0 + 1, (version, value))
            }
            Step::Mismatched { if_version } => (if_version != state.0, state),
            // Such a call has no return time, so the search can put a write that was never applied last.
            Step::MayHaveWritten { value, if_version } => {
                (true, if holds(if_version) { (state.0 + 1, value) } else { state })
            }
        }
    }
}

/// Refused writes are not in the history, so one that takes effect is a violation too.
pub fn histories_are_linearizable(history: &History) -> Result<()> {
    let has = |wanted: fn(&Step) -> bool| history.registers.iter().any(|call| wanted(&call.step));
    ensure!(has(|step| matches!(step, Step::Wrote { .. })), "no register was written");
    ensure!(has(|step| matches!(step, Step::Read { version: 1.., .. })), "no value was read");
    let mut registers = BTreeMap::<_, Vec<Operation<Register>>>::new();
    for call in &history.registers {
        let is_unfinished = matches!(call.step, Step::MayHaveWritten { .. });
        registers.entry(call.register).or_default().push(Operation {
            client_id: None,
            call_time: call.sent,
            return_time: if is_unfinished { i64::MAX } else { call.answered },
            op: call.step,
            metadata: None,
        });
    }
    for (register, calls) in registers {
        match check_operations_timeout(&calls, SEARCH_LIMIT) {
            CheckResult::Ok => {}
            CheckResult::Illegal => bail!("no order explains the calls on register {register}"),
            CheckResult::Unknown => bail!("the search on register {register} did not end"),
        }
    }
    Ok(())
}
