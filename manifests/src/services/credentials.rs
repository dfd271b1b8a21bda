//! Loads the certificates that Istio's TLS settings name, and translates a DestinationRule's TLS settings.

use std::sync::Arc;

use super::secrets;
use crate::model::{AltName, ClientTls, Pem, Secret, SecretData, TlsSide};
use crate::objects::istio::{ClientTlsMode, ClientTlsSettings, non_empty};
use crate::objects::{Object, Objects, kube};

/// Finds the Secret that a `credentialName` names, in the first of `namespaces` that has it.
pub struct Credentials<'a> {
    pub objects: &'a Objects,
    pub namespaces: &'a [&'a str],
}

impl Credentials<'_> {
    fn find(&self, name: &str) -> Result<(&Object, &kube::Secret), String> {
        let found = self.namespaces.iter().find_map(|namespace| self.objects.find(namespace, name));
        found.ok_or_else(|| {
            format!("there is no Secret {name} in the namespace {}", self.namespaces.join(" or "))
        })
    }

    pub fn certificate(&self, name: &str, end: TlsSide) -> Result<Arc<Secret>, String> {
        self.find(name).and_then(|(object, secret)| secrets::certificate(object, secret, end))
    }

    /// A Secret named `NAME-cacert` wins, even if it is unusable: the `ca.crt` beside a certificate is most often that
    /// certificate's own issuer.
    pub fn trust(&self, name: &str) -> Result<Arc<Secret>, String> {
        let named = self.find(name);
        let Ok((object, holder)) = self.find(&format!("{name}-cacert")) else {
            return named.and_then(|(object, secret)| secrets::trust(object, secret));
        };
        let trust = secrets::trust(object, holder)?;
        let beside = named.ok().and_then(|(object, secret)| {
            Some((object, secrets::revocation_lists(secret, holder)?))
        });
        match (&trust.material, beside) {
            (SecretData::Trust { authorities, revoked: None }, Some((object, revoked))) => {
                let revoked =
                    revoked.map_err(|why| format!("{} cannot be used: {why}", object.id))?;
                let name = format!("{}+{}/crl", trust.name, object.id.path());
                let (authorities, revoked) = (authorities.clone(), Some(revoked));
                let material = SecretData::Trust { authorities, revoked };
                let sources = trust.sources.iter().chain([&object.id]).cloned().collect();
                Ok(Arc::new(Secret { name, material, sources }))
            }
            _ => Ok(trust),
        }
    }
}

pub fn certificate_files(chain: &str, key: &str) -> Arc<Secret> {
    let material = SecretData::Certificate {
        chain: Pem::File(chain.to_owned()),
        key: Pem::File(key.to_owned()),
    };
    Arc::new(Secret { name: format!("file-cert:{chain:?}:{key:?}"), material, sources: Vec::new() })
}

pub fn trust_file(path: &str, revoked: Option<&str>) -> Arc<Secret> {
    let name = match revoked {
        None => format!("file-root:{path}"),
        Some(revoked) => format!("file-root-crl:{path:?}:{revoked:?}"),
    };
    Secret::trust_file(name, path, revoked)
}

pub fn alt_names(names: &[String]) -> Vec<AltName> {
    let typed = |name: &String| {
        if name.contains(':') { AltName::Uri(name.clone()) } else { AltName::Dns(name.clone()) }
    };
    names.iter().map(typed).collect()
}

/// `None` for plain text. Unsupported settings are an error, so that nothing is sent with weaker ones.
pub fn client_tls(
    objects: &Objects,
    namespace: &str,
    tls: &ClientTlsSettings,
) -> Result<Option<ClientTls>, String> {
    let credentials = Credentials { objects, namespaces: &[namespace] };
    let credential = non_empty(&tls.credential_name);
    let certificate = match (tls.mode, credential) {
        (ClientTlsMode::Disable, _) => return Ok(None),
        (ClientTlsMode::IstioMutual, _) => {
            let why = "ISTIO_MUTUAL is not supported, because Chancery issues no certificates";
            return Err(why.to_owned());
        }
        _ if !tls.ca_crl.is_empty() => return Err("caCrl is not supported".to_owned()),
        (ClientTlsMode::Simple, _) => None,
        (ClientTlsMode::Mutual, Some(name)) => {
            Some(credentials.certificate(name, TlsSide::Client)?)
        }
        (ClientTlsMode::Mutual, None) => {
            Some(certificate_files(&tls.client_certificate, &tls.private_key))
        }
    };
    let ca_credential = non_empty(&tls.ca_cert_credential_name).or(credential);
    let trust = match (ca_credential, non_empty(&tls.ca_certificates)) {
        _ if tls.insecure_skip_verify => None,
        (Some(name), _) => Some(credentials.trust(name)?),
        (None, Some(path)) if path != "system" => Some(trust_file(path, None)),
        (None, _) => Some(Secret::system_roots()),
    };
    let server_name = non_empty(&tls.sni).map(str::to_owned);
    let names = alt_names(&tls.subject_alt_names);
    Ok(Some(ClientTls { server_name, trust, names, certificate }))
}
