//! The `chancery` command: the server, its client, and the offline tools.

mod cli;

/// It leaves the unused part of each connection's buffers untouched, and so out of memory, and makes writes faster.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
