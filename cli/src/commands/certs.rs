//! `certs`: a CA, and certificates from it for replicas and proxies.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use chancery_net::{Authority, Pem, Subject, names_in};
use chancery_proto::{authorities_fault, certificate_fault};
use chancery_store::system_ms;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::failure::{Exit, Failure, Outcome, Reason, cannot};
use crate::term;
use crate::values::{self, HostPort};

const ESCAPED_IN_FILE_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(clap::Args)]
pub struct Certs {
    /// Where the files go; a CA that is there already is used, and otherwise one is made
    #[arg(long, value_name = "DIR", default_value = "certs")]
    dir: PathBuf,
    /// Make or renew member-NAME.pem and member-NAME.key, for a replica
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = values::name)]
    member: Vec<String>,
    /// Names and addresses by which people and gRPC clients reach the replicas; loopback is always included [default: those of the certificate that is renewed]
    #[arg(long, value_name = "HOST,...", value_delimiter = ',', value_parser = parse_host, requires = "member")]
    host: Vec<String>,
    /// Make or renew proxy-SNAPSHOT.pem and proxy-SNAPSHOT.key, for proxies that get this snapshot
    #[arg(long, value_name = "SNAPSHOT", value_parser = values::name)]
    proxy: Vec<String>,
    /// A further snapshot that those proxies may get [default: those of the certificate that is renewed]
    #[arg(long, value_name = "SNAPSHOT", value_parser = values::name, requires = "proxy")]
    also: Vec<String>,
    /// How long the certificates are valid
    #[arg(long, value_name = "N", default_value_t = 365, value_parser = clap::value_parser!(u16).range(1..=3650))]
    days: u16,
}

fn parse_host(text: &str) -> Result<String, String> {
    let parsed = format!("{}:1", text.strip_prefix("*.").unwrap_or(text)).parse::<HostPort>();
    match parsed {
        _ if text.parse::<std::net::IpAddr>().is_ok() => Ok(text.to_owned()),
        Ok(name) if name.ip().is_none() => Ok(text.trim().trim_end_matches('.').to_owned()),
        _ => Err("expected a DNS name or an IP address, without a port".to_owned()),
    }
}

impl Certs {
    pub fn run(self) -> Outcome {
        if self.member.is_empty() && self.proxy.is_empty() {
            return Err(Failure::usage("name at least one --member or --proxy")
                .hint("chancery certs --member a,b,c --host chancery.example.com --proxy edge"));
        }
        let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.dir);
        made.map_err(|error| Failure::io(self.dir.display(), error))?;
        let authority = self.authority()?;
        for name in &self.member {
            let hosts = &self.names("member", name, &self.host)?;
            self.issue(&authority, "member", name, &Subject::Member { name, hosts })?;
        }
        for name in &self.proxy {
            let mut snapshots = self.names("proxy", name, &self.also)?;
            snapshots.retain(|other| other != name);
            snapshots.insert(0, name.clone());
            self.issue(&authority, "proxy", name, &Subject::Proxy { snapshots: &snapshots })?;
        }
        Ok(Exit::Done)
    }

    fn path(&self, kind: &str, name: &str, suffix: &str) -> PathBuf {
        let name = utf8_percent_encode(name, ESCAPED_IN_FILE_NAMES);
        self.dir.join(format!("{kind}-{name}.{suffix}"))
    }

    /// The given names, or else those of the existing certificate. Certificates are reloaded
    /// within seconds, so a renewal that dropped its names would cut off their holder at once.
    fn names(&self, kind: &str, name: &str, given: &[String]) -> Result<Vec<String>, Failure> {
        if !given.is_empty() {
            return Ok(given.to_vec());
        }
        Ok(read(&self.path(kind, name, "pem"))?.as_deref().and_then(names_in).unwrap_or_default())
    }

    /// Refuses a CA that has expired or does not match its key: its certificates would be useless.
    fn check_ca(&self, ca: &Pem) -> Result<(), Failure> {
        // While a CA is being replaced, the file holds two certificates. The first one signs.
        let signer = ca.certificate.split_inclusive("-----END CERTIFICATE-----").next();
        let signer = signer.unwrap_or_default().as_bytes();
        if let Some(fault) = certificate_fault(signer, Some(ca.key.as_bytes()), system_ms()) {
            let message = format!("cannot use the CA in {}: {fault}", self.dir.display());
            return Err(
                Failure::answer(Reason::Exists, message).hint("choose an empty --dir for a new CA")
            );
        }
        let last_day_ms = system_ms() + u64::from(self.days - 1) * 86_400_000;
        if authorities_fault(signer, last_day_ms).is_some() {
            let days = self.days;
            term::warn(&format!("the CA expires within {days} days, and its certificates with it"));
        }
        Ok(())
    }

    fn authority(&self) -> Result<Authority, Failure> {
        let (certificate, key) = (self.dir.join("ca.pem"), self.dir.join("ca.key"));
        let ca = match (read(&certificate)?, read(&key)?) {
            (Some(certificate), Some(key)) => Pem { certificate, key },
            (None, None) => {
                let ca =
                    Authority::create().map_err(|error| Failure::io("cannot make a CA", error))?;
                write(&key, &ca.key, 0o600)?;
                write(&certificate, &ca.certificate, 0o644)?;
                term::note(
                    "ca.key makes certificates: keep it safe, and off the replicas and proxies",
                );
                ca
            }
            _ => {
                let message = format!("{} holds only one of ca.pem and ca.key", self.dir.display());
                let hint = "put the other back, or choose an empty --dir for a new CA";
                return Err(Failure::negative(message).hint(hint));
            }
        };
        self.check_ca(&ca)?;
        Authority::open(&ca).map_err(cannot("use the CA in", &self.dir))
    }

    /// An existing key is kept. A renewal then replaces only one file, so a replica never reads a
    /// certificate with the wrong key.
    fn issue(
        &self,
        authority: &Authority,
        kind: &str,
        name: &str,
        subject: &Subject<'_>,
    ) -> Result<(), Failure> {
        let [certificate, key] = ["pem", "key"].map(|suffix| self.path(kind, name, suffix));
        let (existing_key, lifetime) =
            (read(&key)?, Duration::from_secs(u64::from(self.days) * 86_400));
        let issued = authority.issue(subject, lifetime, existing_key.as_deref());
        let issued = issued.map_err(cannot("make a certificate for", &key))?;
        if existing_key.is_none() {
            write(&key, &issued.key, 0o600)?;
        }
        write(&certificate, &issued.certificate, 0o644)
    }
}

fn read(path: &Path) -> Result<Option<String>, Failure> {
    match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(|error| Failure::io(path.display(), error)),
    }
}

fn write(path: &Path, text: &str, mode: u32) -> Result<(), Failure> {
    let replace = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(text.as_bytes())?;
        file.as_file().set_permissions(PermissionsExt::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist(path).map_err(|failed| failed.error)
    };
    replace().map_err(|error: std::io::Error| Failure::io(path.display(), error))?;
    Ok(term::print_line(&format!("wrote {}", path.display()))?)
}
