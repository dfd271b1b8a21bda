//! Certificates that are out of date, or that do not match their key.

use chancery_proto::{authorities_fault, certificate_fault};

use super::keys::openssl;
use super::*;

/// 2030-01-01.
const NOW_MS: u64 = 1_893_456_000_000;

/// A certificate that is valid between the starts of two years, and its key.
fn issue(from: i32, until: i32) -> (String, String) {
    let (key, mut params) =
        (rcgen::KeyPair::generate().unwrap(), rcgen::CertificateParams::default());
    params.not_before = rcgen::date_time_ymd(from, 1, 1);
    params.not_after = rcgen::date_time_ymd(until, 1, 1);
    (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

#[test]
fn dates_count_for_every_certificate_of_a_chain_and_for_the_last_of_a_bundle() {
    let [good, old, early] =
        [(2029, 2031), (2020, 2021), (2031, 2032)].map(|years| issue(years.0, years.1).0);
    let fault = |chain: &str| certificate_fault(chain.as_bytes(), None, NOW_MS);
    assert_eq!([fault(&good), fault("not PEM")], [None, None]);
    assert_eq!(fault(&old).unwrap(), "the certificate expired at 2021-01-01T00:00:00Z");
    assert_eq!(fault(&early).unwrap(), "the certificate is not valid before 2031-01-01T00:00:00Z");
    assert!(
        fault(&format!("{good}{old}")).unwrap().starts_with("certificate 2 of the chain expired")
    );

    let fault = |bundle: &str| authorities_fault(bundle.as_bytes(), NOW_MS);
    assert_eq!([fault(&format!("{old}{good}{old}")), fault("")], [None, None]);
    assert_eq!(fault(&old).unwrap(), "the CA certificate expired at 2021-01-01T00:00:00Z");
}

#[test]
fn a_key_of_any_kind_matches_only_its_own_certificate() {
    let curve = |name| format!("EC -pkeyopt ec_paramgen_curve:{name}");
    let (rsa, make) = (
        || "RSA".to_owned(),
        |algorithm: String| {
            openssl(&format!(
            "openssl genpkey -out key -algorithm {algorithm}; openssl req -x509 -key key -subj /CN=a; cat key; echo =====
             openssl pkey -in key -traditional; echo =====; openssl pkey -in key -traditional -aes128 -passout pass:word"
        ))
        },
    );
    let all = [rsa(), rsa(), curve("P-256"), curve("P-256"), curve("P-521"), curve("P-521")];
    let all = all.map(|algorithm| String::from_utf8(make(algorithm)).unwrap());
    let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    for (chain, other) in all.iter().flat_map(|a| all.iter().map(move |b| (a, b))) {
        let is_refused =
            |key: &str| certificate_fault(chain.as_bytes(), Some(key.as_bytes()), now_ms).is_some();
        let refused: Vec<bool> = other.split("=====\n").map(is_refused).collect();
        assert_eq!(refused, [chain != other, chain != other, false], "the last is encrypted");
    }
}

#[test]
fn a_bad_certificate_is_an_error_anywhere_and_a_warning_once_stored() {
    let ((old, old_key), (good, _)) = (issue(2020, 2021), issue(2029, 2031));
    let inline = |text: &str| json!({"inline_string": text});
    let upstream = |common: Value| json!({"name": "tls", "typed_config": {"@type": format!("{TLS}.UpstreamTlsContext"), "common_tls_context": common}});
    let credentials = json!({"ssl_credentials": {"cert_chain": inline(&old)}});
    let service = json!({"@type": "type.googleapis.com/envoy.config.core.v3.GrpcService",
        "google_grpc": {"target_uri": "a", "stat_prefix": "a", "channel_credentials": credentials}});
    let file = json!({"resources": [
        {"@type": Kind::Cluster.type_url(), "name": "ca", "transport_socket": upstream(json!({"validation_context": {"trusted_ca": inline(&old)}}))},
        {"@type": Kind::Cluster.type_url(), "name": "grpc", "metadata": {"typed_filter_metadata": {"k": service}}},
        {"@type": Kind::Cluster.type_url(), "name": "lenient",
         "transport_socket": upstream(json!({"validation_context": {"trusted_ca": inline(&old), "allow_expired_certificate": true}}))},
        {"@type": Kind::Secret.type_url(), "name": "foreign", "tls_certificate": certificate(&good, &old_key)},
        {"@type": Kind::Listener.type_url(), "name": "l", "address": {"socket_address": {"address": "127.0.0.1", "port_value": 1}},
         "filter_chains": [{"transport_socket": {"name": "tls", "typed_config": {"@type": format!("{TLS}.DownstreamTlsContext"),
            "common_tls_context": {"tls_certificates": [certificate(&old, &old_key)]}}}}]},
    ]});
    let document = read(to_yaml(&file));
    let check = |stored: &[Resource]| {
        let resources = &document.resources;
        Schema::builtin().check_certificates(resources, Some(&document), || stored.to_vec(), NOW_MS)
    };
    let errors = check(&[]).unwrap_err().errors;
    let subjects: Vec<_> = errors.iter().filter_map(|error| error.resource.as_deref()).collect();
    assert_eq!(subjects, ["cluster ca", "cluster grpc", "secret foreign", "listener l"]);
    assert_eq!(errors[2].field.as_deref(), Some("tls_certificate.certificate_chain"));
    assert!(errors[2].line.is_some() && errors[2].message.contains("does not belong"));
    assert_eq!(check(&document.resources).unwrap().len(), 4);
    assert_eq!(check(&document.resources[1..]).unwrap_err().errors, errors[..1]);
}
