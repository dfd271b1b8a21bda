//! A replica with TLS on every port.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use chancery_net::{Files, Tls};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};

use super::process::free_address;
use super::{Admin, IS_LEADER, Server, leader, serve};

impl Server {
    /// A cluster of one. The proxies present the replica's own certificate, which costs the same to check as any.
    pub async fn chancery_with_tls(binary: &Path) -> Result<Server> {
        let folder = TempDir::with_prefix("chancery-bench-")?;
        let made = Command::new(binary)
            .args(["certs", "--member=a", "--dir"])
            .arg(folder.path())
            .output()?;
        ensure!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        let [cert, key, ca] =
            ["member-a.pem", "member-a.key", "ca.pem"].map(|name| folder.path().join(name));
        let mut command = serve(binary, "a", free_address()?);
        command.arg("--tls-cert").arg(&cert).arg("--tls-key").arg(&key).arg("--tls-ca").arg(&ca);
        let (mut server, tls) = (Server::spawn(&mut command)?, Tls::load(Files { cert, key, ca })?);

        let listener = TcpListener::bind(free_address()?).await?;
        let admin = std::mem::replace(&mut server.admin, Admin::new(listener.local_addr()?)?);
        tokio::spawn(tunnel(listener, admin.address, tls.clone()));
        server.tls = Some((tls, folder));
        let server = server.ready().await?;
        leader([&server.admin], IS_LEADER).await?;
        Ok(server)
    }
}

/// Carries the writer's plain HTTP to the admin port.
async fn tunnel(listener: TcpListener, admin: SocketAddr, tls: Tls) {
    while let Ok((mut writer, _)) = listener.accept().await {
        let tls = tls.clone();
        tokio::spawn(async move {
            let socket = TcpStream::connect(admin).await?;
            socket.set_nodelay(true).and(writer.set_nodelay(true))?;
            tokio::io::copy_bidirectional(&mut writer, &mut tls.connect(socket).await?).await
        });
    }
}
