//! Loads certificates from Secrets and ConfigMaps, and translates a DestinationRule's TLS settings.

use std::sync::{Arc, OnceLock};

use crate::model::{AltName, ClientTls, Pem, Secret, SecretData, TlsSide};
use crate::objects::istio::{ClientTlsMode, ClientTlsSettings, non_empty};
use crate::objects::kube::{self, AUTHORITIES, CHAIN, KEY, REVOKED};
use crate::objects::{Object, Objects};

/// A secret for proxies, or why the object yields none.
type Loaded = Result<Arc<Secret>, String>;

/// Kept with the object: checking a key takes milliseconds, and every compilation asks for it.
#[derive(Default)]
struct Cache {
    /// One for each [`TlsSide`].
    certificates: [OnceLock<Loaded>; 2],
    trust: OnceLock<Loaded>,
}

pub fn load_certificate(object: &Object, end: TlsSide) -> Loaded {
    let material = || SecretData::certificate(&value(object, CHAIN)?, &value(object, KEY)?, end);
    let cached = &object.memo(Cache::default).certificates[end as usize];
    cached.get_or_init(|| loaded(object, "", material())).clone()
}

pub fn load_trust(object: &Object) -> Loaded {
    let material = || SecretData::trust(&value(object, AUTHORITIES)?, revoked(object).as_deref());
    let cached = &object.memo(Cache::default).trust;
    cached.get_or_init(|| loaded(object, "/ca", material())).clone()
}

fn value(object: &Object, keys: [&str; 2]) -> Result<Vec<u8>, String> {
    object.pem(keys).ok_or_else(|| format!("it has no {}", keys[0]))
}

fn revoked(object: &Object) -> Option<Vec<u8>> {
    object.pem(REVOKED).filter(|pem| !pem.trim_ascii().is_empty())
}

fn loaded(object: &Object, suffix: &str, material: Result<SecretData, String>) -> Loaded {
    let material = material.map_err(|why| format!("{} cannot be used: {why}", object.id))?;
    let name = format!("{}{suffix}", object.id.path());
    Ok(Arc::new(Secret { name, material, sources: vec![object.id.clone()] }))
}

/// Finds the Secret that a `credentialName` names, in the first of `namespaces` that has it.
pub struct Credentials<'a> {
    pub objects: &'a Objects,
    pub namespaces: &'a [&'a str],
}

impl Credentials<'_> {
    fn find(&self, name: &str) -> Result<&Object, String> {
        let find = |namespace: &&str| self.objects.find::<kube::Secret>(namespace, name);
        self.namespaces.iter().find_map(find).map(|(object, _)| object).ok_or_else(|| {
            format!("there is no Secret {name} in the namespace {}", self.namespaces.join(" or "))
        })
    }

    pub fn certificate(&self, name: &str, end: TlsSide) -> Loaded {
        load_certificate(self.find(name)?, end)
    }

    /// A Secret named `NAME-cacert` wins, even if it is unusable: the `ca.crt` beside a certificate is most often that
    /// certificate's own issuer.
    pub fn trust(&self, name: &str) -> Loaded {
        let named = self.find(name);
        let Ok(holder) = self.find(&format!("{name}-cacert")) else { return load_trust(named?) };
        let trust = load_trust(holder)?;
        let (SecretData::Trust { authorities, revoked: None }, Ok(named)) =
            (&trust.material, named)
        else {
            return Ok(trust);
        };
        // The revocation lists beside the certificate count too, unless they are for other authorities.
        let own = named.pem(AUTHORITIES);
        let applies = own.is_none() || own == holder.pem(AUTHORITIES);
        let Some(pem) = revoked(named).filter(|_| applies) else { return Ok(trust) };
        let id = &named.id;
        let lists =
            Pem::revocation_lists(&pem).map_err(|why| format!("{id} cannot be used: {why}"))?;
        Ok(Arc::new(Secret {
            name: format!("{}+{}/crl", trust.name, id.path()),
            material: SecretData::Trust { authorities: authorities.clone(), revoked: Some(lists) },
            sources: trust.sources.iter().chain([id]).cloned().collect(),
        }))
    }
}

pub fn certificate_files(chain: &str, key: &str) -> Arc<Secret> {
    let name = format!("file-cert:{chain:?}:{key:?}");
    let [chain, key] = [chain, key].map(|path| Pem::File(path.to_owned()));
    let material = SecretData::Certificate { chain, key };
    Arc::new(Secret { name, material, sources: Vec::new() })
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
