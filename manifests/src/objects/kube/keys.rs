//! Secrets and ConfigMaps, as far as they hold certificates.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chancery_proto::{authorities_fault, certificate_fault};
use rustls::pki_types::CertificateRevocationListDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;

use crate::model::{self, End, Material, Pem};
use crate::objects::kind::Kind;
use crate::objects::object::Object;
use crate::objects::spec::Spec;

const CHAIN: [&str; 2] = ["tls.crt", "cert"];

const KEY: [&str; 2] = ["tls.key", "key"];

const REVOKED: [&str; 2] = ["ca.crl", "crl"];

const AUTHORITIES: [&str; 2] = ["ca.crt", "cacert"];

/// A secret for proxies, or why the object yields none.
pub type Loaded = Result<Arc<model::Secret>, String>;

#[derive(Deserialize)]
pub struct Secret {
    /// In base64.
    #[serde(default)]
    data: BTreeMap<String, String>,
    // Checking a key takes milliseconds, and every compilation asks.
    #[serde(skip)]
    certificate: [OnceLock<Loaded>; 2],
    #[serde(skip)]
    trust: OnceLock<Loaded>,
}

impl Spec for Secret {
    const KIND: Kind = Kind::Secret;
}

impl Secret {
    /// The first key is Kubernetes' name, and the second Istio's.
    fn value(&self, keys: [&str; 2]) -> Result<Vec<u8>, String> {
        let text = keys.iter().find_map(|key| self.data.get(*key));
        text.and_then(|text| STANDARD.decode(text).ok()).ok_or(format!("it has no {}", keys[0]))
    }

    /// `object` is the one that this is the spec of.
    pub fn certificate(&self, object: &Object, end: End) -> Loaded {
        let material = || Material::certificate(&self.value(CHAIN)?, &self.value(KEY)?, end);
        self.certificate[end as usize].get_or_init(|| loaded(object, "", material())).clone()
    }

    pub fn trust(&self, object: &Object) -> Loaded {
        let material = || Material::trust(&self.value(AUTHORITIES)?, self.revoked().as_deref());
        self.trust.get_or_init(|| loaded(object, "/ca", material())).clone()
    }

    fn revoked(&self) -> Option<Vec<u8>> {
        self.value(REVOKED).ok().filter(|it| !it.trim_ascii().is_empty())
    }

    /// Its revocation lists, unless they are for other authorities than those of `holder`.
    pub fn revoked_for(&self, holder: &Secret) -> Option<Result<Pem, String>> {
        let own = self.value(AUTHORITIES).ok();
        let applies = own.is_none() || own == holder.value(AUTHORITIES).ok();
        self.revoked().filter(|_| applies).map(|it| Pem::revocation_lists(&it))
    }
}

#[derive(Deserialize)]
pub struct ConfigMap {
    #[serde(default)]
    data: BTreeMap<String, String>,
    #[serde(skip)]
    trust: OnceLock<Loaded>,
}

impl Spec for ConfigMap {
    const KIND: Kind = Kind::ConfigMap;
}

impl ConfigMap {
    pub fn trust(&self, object: &Object) -> Loaded {
        let value = |key: &str| self.data.get(key).map(String::as_bytes);
        let revoked = value("ca.crl").filter(|it| !it.trim_ascii().is_empty());
        let material = || Material::trust(value("ca.crt").ok_or("it has no ca.crt")?, revoked);
        self.trust.get_or_init(|| loaded(object, "/ca", material())).clone()
    }
}

impl Object {
    /// Why a certificate or revocation list that it holds would fail at this time. What `stored` holds too is passed
    /// over: to refuse that would mend nothing, and hold up the rest of a file.
    pub fn certificate_fault(&self, stored: Option<&Object>, now_ms: u64) -> Option<String> {
        let is_new = |keys| stored.is_none_or(|it| it.data(keys) != self.data(keys));
        let new = |keys| self.data(keys).filter(|_| is_new(keys));
        let chain = self.data(CHAIN).filter(|_| is_new(CHAIN) || is_new(KEY));
        (chain.and_then(|it| certificate_fault(&it, self.data(KEY).as_deref(), now_ms)))
            .or_else(|| authorities_fault(&new(AUTHORITIES)?, now_ms))
            .or_else(|| revocation_fault(&new(REVOKED)?, now_ms))
    }

    fn data(&self, keys: [&str; 2]) -> Option<Vec<u8>> {
        match self.spec::<ConfigMap>() {
            Some(map) if keys != CHAIN => map.data.get(keys[0]).map(|it| it.clone().into_bytes()),
            _ => self.spec::<Secret>()?.value(keys).ok(),
        }
    }
}

fn loaded(object: &Object, suffix: &str, material: Result<Material, String>) -> Loaded {
    let material = material.map_err(|why| format!("{} cannot be used: {why}", object.id))?;
    let name = format!("{}{suffix}", object.id.path());
    Ok(Arc::new(model::Secret { name, material, sources: vec![object.id.clone()] }))
}

/// Envoy refuses every certificate of an authority whose list is out of date.
pub fn revocation_fault(pem: &[u8], now_ms: u64) -> Option<String> {
    CertificateRevocationListDer::pem_slice_iter(pem).map_while(Result::ok).find_map(|der| {
        let until = x509_parser::parse_x509_crl(&der).ok()?.1.next_update()?.timestamp();
        let until = Duration::from_secs(until.try_into().unwrap_or(0));
        (until < Duration::from_millis(now_ms)).then(|| {
            let time = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + until);
            format!("the revocation list expired at {time}")
        })
    })
}

#[cfg(test)]
mod tests {
    use chancery_proto::Source;
    use serde_json::json;

    #[test]
    fn a_certificate_that_expires_once_it_is_stored_holds_nothing_up() {
        const YEAR_MS: u64 = 366 * 24 * 3600 * 1000;
        let (key, mut params) =
            (rcgen::KeyPair::generate().unwrap(), rcgen::CertificateParams::default());
        params.not_after = rcgen::date_time_ymd(1990, 1, 1);
        let written = |note: &str, chain: &str| {
            let data = json!({"tls.crt": chain, "tls.key": key.serialize_pem(), "note": note});
            let text = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": data});
            let text = text.to_string();
            crate::read(&[Source { name: None, bytes: text.as_bytes() }], Default::default())
                .unwrap()
                .objects
                .remove(0)
        };
        let [chain, reissued] = [(); 2].map(|()| params.self_signed(&key).unwrap().pem());
        let (before, after) = (10 * YEAR_MS, 30 * YEAR_MS);
        let stored = written("1", &chain).admit(None, before).unwrap();
        assert!(written("2", &chain).admit(Some(&stored), after).is_ok());
        assert!(
            written("1", &reissued).admit(Some(&stored), after).unwrap_err().contains("expired")
        );
        assert!(written("1", &chain).admit(None, after).is_err());
    }
}
