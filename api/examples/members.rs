//! Prints a cluster's members: `cargo run -p chancery-api --example members -- 127.0.0.1:18080`.

use chancery_api::client::{Client, Config, parse_server, routes};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let servers = std::env::args().skip(1).map(|address| parse_server(&address));
    let mut config = Config::new(servers.collect::<Result<_, _>>()?);
    config.token = std::env::var("CHANCERY_TOKEN").ok();
    let cluster = Client::new(config)?.send(&routes::get_cluster()).await?.body;
    for member in cluster.members {
        println!("{} {}", member.name, member.role);
    }
    Ok(())
}
