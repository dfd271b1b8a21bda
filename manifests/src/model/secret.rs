//! Keys and certificates, checked so that Envoy will load them.

use std::fmt;
use std::sync::Arc;

use rustls::SignatureAlgorithm;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::ObjectId;

/// Where Debian, Ubuntu and Alpine, and so Envoy's own images, keep the public authorities.
const SYSTEM_ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";

/// Delivered by SDS, so that new content under the same name touches no listener or cluster. Within one proxy, equal
/// names must mean equal secrets.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret {
    pub name: String,
    pub material: Material,
    pub sources: Vec<ObjectId>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Material {
    Certificate { chain: Pem, key: Pem },
    Trust(Pem),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Pem {
    Inline(Arc<str>),
    /// A path on the proxy's machine.
    File(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AltName {
    Dns(String),
    Uri(String),
}

impl Secret {
    pub fn system_roots() -> Arc<Secret> {
        let material = Material::Trust(Pem::File(SYSTEM_ROOTS.to_owned()));
        Arc::new(Secret { name: "system-roots".to_owned(), material, sources: Vec::new() })
    }
}

/// Leaves out the material.
impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "secret {}", self.name)
    }
}

impl Material {
    /// The error never repeats the input.
    pub fn certificate(chain: &[u8], key: &[u8]) -> Result<Material, String> {
        let certificates = certificates(chain).map_err(|why| format!("the certificate {why}"))?;
        let der = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| "the key is not an unencrypted private key in PEM")?;
        let signer = rustls::crypto::ring::sign::any_supported_type(&der)
            .ok()
            .filter(|signer| signer.algorithm() != SignatureAlgorithm::ED25519)
            .ok_or("the key is neither RSA of 2048 to 4096 bits nor ECDSA on P-256 or P-384")?;
        let leaf = certificates.first().map(|der| x509_parser::parse_x509_certificate(der));
        let matches = leaf.and_then(Result::ok).zip(signer.public_key());
        if matches.is_none_or(|((_, leaf), public)| leaf.public_key().raw != &*public) {
            return Err("the key does not belong to the first certificate".to_owned());
        }
        Ok(Material::Certificate { chain: inline(chain), key: inline(key) })
    }

    pub fn trust(authorities: &[u8]) -> Result<Material, String> {
        certificates(authorities).map_err(|why| format!("the CA certificate {why}"))?;
        Ok(Material::Trust(inline(authorities)))
    }
}

fn inline(pem: &[u8]) -> Pem {
    Pem::Inline(String::from_utf8_lossy(pem).into())
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    let all: Vec<_> =
        CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().map_err(|_| "is not PEM")?;
    if all.is_empty() {
        return Err("is not PEM");
    }
    match all.iter().all(|der| x509_parser::parse_x509_certificate(der).is_ok()) {
        true => Ok(all),
        false => Err("is not valid X.509"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_envoy_loads_is_a_certificate() {
        let make = |algorithm| {
            let key = rcgen::KeyPair::generate_for(algorithm).unwrap();
            let params = rcgen::CertificateParams::new(["a.example".to_owned()]).unwrap();
            (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
        };
        let fault =
            |chain: &str, key: &str| Material::certificate(chain.as_bytes(), key.as_bytes()).err();
        let (chain, key) = make(&rcgen::PKCS_ECDSA_P256_SHA256);
        let (_, other_key) = make(&rcgen::PKCS_ECDSA_P256_SHA256);
        let (edwards, edwards_key) = make(&rcgen::PKCS_ED25519);
        assert_eq!(fault(&chain, &key), None);
        assert!(fault(&chain, &other_key).unwrap().contains("does not belong"));
        assert!(fault(&edwards, &edwards_key).unwrap().contains("neither RSA"));
        assert!(fault("hello", &key).unwrap().contains("not PEM"));
        assert!(fault(&chain, &chain).unwrap().contains("private key"));
        assert!(Material::trust(chain.as_bytes()).is_ok());
        assert!(Material::trust(key.as_bytes()).is_err());
    }
}
