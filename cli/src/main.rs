//! The `chancery` command: the server, its client, and the offline tools.
//!
//! Data goes to stdout and diagnostics to stderr, both through [`term`].

mod args;
mod client;
mod commands;
mod envoy;
mod failure;
mod flags;
mod input;
mod output;
mod term;
mod wait;

use std::process::ExitCode;

use args::Command;
use failure::{Exit, Failure, Outcome};

/// It leaves the unused part of each connection's buffers untouched, and so out of memory, and makes writes faster.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let exit = args::parse(std::env::args_os().collect()).and_then(run).unwrap_or_else(|failure| {
        failure.print();
        failure.exit
    });
    ExitCode::from(exit as u8)
}

fn run(command: Command) -> Outcome {
    match command {
        Command::Serve(serve) => match chancery_server::serve::run(serve.options) {
            Ok(()) => Ok(Exit::Done),
            Err(error) => Err(Failure::negative(format!("{error:#}"))),
        },
        Command::Dev(dev) => block_on(dev.run()),
        Command::DevGuard(guard) => block_on(guard.run()),
        Command::Apply(apply) => block_on(apply.run()),
        Command::Diff(diff) => block_on(diff.run()),
        Command::Rollback(rollback) => block_on(rollback.run()),
        Command::Rollout(rollout) => block_on(rollout.run()),
        Command::Get(get) => block_on(get.run()),
        Command::History(history) => block_on(history.run()),
        Command::Delete(delete) => block_on(delete.run()),
        Command::Undelete(undelete) => block_on(undelete.run()),
        Command::Endpoints(endpoints) => block_on(endpoints.run()),
        Command::Descriptors(descriptors) => block_on(descriptors.run()),
        Command::Proxies(proxies) => block_on(proxies.run()),
        Command::Freeze(freeze) => block_on(freeze.run()),
        Command::Cluster(cluster) => block_on(cluster.run()),
        Command::Member(member) => block_on(member.run()),
        Command::Backup(backup) => block_on(backup.run()),
        Command::Restore(restore) => restore.run(),
        Command::Token(tokens) => block_on(tokens.run()),
        Command::Audit(audit) => block_on(audit.run()),
        Command::Completions(completions) => completions.run(),
        Command::Man(man) => man.run(),
        Command::Validate(validate) => block_on(validate.run()),
        Command::Render(render) => render.run(),
        Command::Explain(explain) => block_on(explain.run()),
        Command::Certs(certs) => certs.run(),
        Command::Bootstrap(bootstrap) => bootstrap.run(),
    }
}

fn block_on(work: impl Future<Output = Outcome>) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Failure::io("cannot start the runtime", error))?;
    let outcome = runtime.block_on(work);
    // Dropping the runtime would wait for a DNS look-up that has already been given up on.
    runtime.shutdown_background();
    outcome
}
