//! The `chancery` command: the server, its client, and the offline tools.
//!
//! [`args`] parses the command line, and [`commands`] carries it out. Data goes to stdout and
//! diagnostics to stderr, both through [`term`].

mod args;
mod commands;
mod envoy;
mod failure;
mod flags;
mod input;
mod json;
mod output;
mod process;
mod term;
mod values;
mod wait;

use std::process::ExitCode;

/// mimalloc does not touch the unused part of a connection's buffers, so that part takes no memory.
/// It also makes writes faster.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let command = args::parse(std::env::args_os().collect());
    let outcome = command.and_then(|command| command.run(args::tree));
    let exit = output::verdict::conclude(outcome).unwrap_or_else(|failure| {
        failure.print();
        failure.exit
    });
    ExitCode::from(exit as u8)
}
