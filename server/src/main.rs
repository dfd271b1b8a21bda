//! The `chancery` command: the server, its client, and the offline tools.

mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
