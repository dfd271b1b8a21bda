//! The flags that protect the three ports, and the refusal to expose them without.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use chancery_api::duration;
use chancery_net::{Files, Ports, Tls};
use chancery_store::Keys;
use prometheus::Registry;

use crate::api::{Access, RootToken};

#[derive(Clone, Debug, clap::Args)]
pub struct SecurityOptions {
    /// This replica's certificate, in PEM; switches TLS on for all three ports
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "tls_ca"])]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The CAs whose certificates replicas and proxies must have
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
    /// A file with the first admin token; switches authentication on for the whole cluster, for good
    #[arg(long, value_name = "FILE")]
    root_token_file: Option<PathBuf>,
    /// Keys that encrypt configuration in the data folder and in backups; give every replica the same
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Listen beyond loopback although whoever reaches a port could take over every proxy
    #[arg(long)]
    insecure: bool,
    /// How long a connection may take over a request, or go without one
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    #[arg(default_value = humantime::format_duration(Ports::DEFAULT_IDLE).to_string())]
    idle_timeout: Duration,
}

impl SecurityOptions {
    pub fn ports(&self, registry: &Registry) -> Result<Ports> {
        ensure!(self.idle_timeout >= Duration::from_secs(1), "--idle-timeout must be at least 1s");
        let files = self.tls_cert.clone().zip(self.tls_key.clone()).zip(self.tls_ca.clone());
        let tls = files.map(|((cert, key), ca)| Tls::load(Files { cert, key, ca })).transpose();
        Ok(Ports::new(tls.context("cannot use the TLS files")?, self.idle_timeout, registry)?)
    }

    pub fn keys(&self) -> Result<Option<Keys>> {
        Ok(self.key_file.as_deref().map(Keys::load).transpose()?)
    }

    pub fn check_tls(&self, addresses: [(&str, SocketAddr); 3]) -> Result<()> {
        let advice = "give --tls-cert, --tls-key and --tls-ca (`chancery certs` makes them)";
        self.check(addresses.into_iter().filter(|_| self.tls_cert.is_none()), "TLS", advice)
    }

    pub fn access(&self) -> Result<Access> {
        let root_token = self.root_token_file.as_deref().map(RootToken::read).transpose();
        let root_token = root_token.map_err(Error::msg)?;
        Ok(Access { root_token, required: false, any_host: self.insecure })
    }

    /// `has_tokens`: there is a way to authenticate, or will be once the member has joined.
    pub fn guard(&self, access: Access, admin: SocketAddr, has_tokens: bool) -> Result<Access> {
        let address = [("--admin-addr", admin)].into_iter().filter(|_| !has_tokens);
        let advice = "give --root-token-file (`openssl rand -hex 32` makes one)";
        self.check(address, "authentication", advice)?;
        Ok(Access { required: is_exposed(admin) && !self.insecure, ..access })
    }

    fn check<'a>(
        &self,
        addresses: impl Iterator<Item = (&'a str, SocketAddr)>,
        lacking: &str,
        advice: &str,
    ) -> Result<()> {
        let exposed = addresses.filter(|(_, address)| is_exposed(*address));
        let exposed: Vec<_> = exposed.map(|(flag, address)| format!("{flag} {address}")).collect();
        let exposed = exposed.join(", ");
        if !exposed.is_empty() {
            ensure!(
                self.insecure,
                "{exposed} would be open to the network without {lacking}: {advice}, or --insecure on a network that you trust"
            );
            tracing::warn!("{exposed} is open to the network without {lacking}");
        }
        Ok(())
    }
}

fn is_exposed(address: SocketAddr) -> bool {
    !address.ip().to_canonical().is_loopback()
}
