//! Replays the sample of the Gateway API's conformance cases in `$CHANCERY_GATEWAY_API`, whose README gives their
//! form. This is not a run of the official suite. The cases' Gateways bind ports 80 and 443, which needs root.

mod expected;
mod requests;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use chancery_chaos_tests::{Envoy, Mode, free_port};
use serde_json::{Value, json};

use self::expected::{Case, Change, Condition, Listener};
use super::*;

const CASES: usize = 59;
const INFRA: &str = "gateway-conformance-infra";
const CONTROLLER: &str = "chancery/gateway-controller";
const SERVICES: [&str; 6] = [
    "gateway-conformance-infra/infra-backend-v1",
    "gateway-conformance-infra/infra-backend-v2",
    "gateway-conformance-infra/infra-backend-v3",
    "gateway-conformance-app-backend/app-backend-v1",
    "gateway-conformance-app-backend/app-backend-v2",
    "gateway-conformance-web-backend/web-backend",
];

struct Replay {
    world: World,
    authority: Authority,
    /// Each backend has the name of its Service.
    backends: Vec<Echo>,
    /// The port of the first backend that must get only HTTP/2.
    h2c: Echo,
    /// Its bytes are part of the Gateways' addresses, so that no other test run has the same.
    network: u16,
    addresses: BTreeMap<String, IpAddr>,
    proxies: BTreeMap<String, Envoy>,
}

#[tokio::test]
#[ignore = "needs the public files in $CHANCERY_GATEWAY_API, and root"]
async fn every_gateway_api_case_passes() {
    let folder = PathBuf::from(
        std::env::var_os("CHANCERY_GATEWAY_API").expect("CHANCERY_GATEWAY_API is set"),
    );
    let mut cases: Vec<_> =
        folder.join("cases").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    cases.sort();
    assert!(cases.len() >= CASES, "only {} cases are there", cases.len());

    let mut replay = Replay::start().await;
    let base = replay.manifest(&folder.join("base/manifests.yaml")) + &replay.environment();
    let lasting: Vec<_> = replay.addresses.keys().cloned().collect();
    for path in cases {
        let text = std::fs::read_to_string(path.join("expect.json")).unwrap();
        let case: Case =
            serde_json::from_str(&text.replace("{INFRA_BACKEND_V1_IP}", "127.0.0.1")).unwrap();
        println!("{}", case.name);
        let manifest = replay.manifest(&path.join("manifest.yaml"));
        replay.world.apply(&base).await;
        replay.world.apply(&manifest).await;
        for step in &case.steps {
            for change in &step.changes {
                replay.change(change).await;
            }
            for condition in &step.conditions {
                replay.check_condition(condition).await;
            }
            for listener in &step.listeners {
                replay.check_listener(listener, &step.listeners).await;
            }
            for request in &step.requests {
                replay.check_request(request).await;
            }
        }
        for (gateway, proxy) in &replay.proxies {
            assert_eq!(proxy.rejections().await, 0, "{gateway}");
        }
        replay.world.delete_all(&manifest).await;
        replay.proxies.retain(|gateway, _| lasting.contains(gateway));
    }
    let h2c = replay.h2c.seen("");
    assert!(!h2c.is_empty() && h2c.iter().all(|seen| seen.http2));
}

fn id(kind: &str, object: &str) -> String {
    format!("{}/{}{object}", kind.to_lowercase(), if object.contains('/') { "" } else { "-/" })
}

impl Replay {
    async fn start() -> Replay {
        let mut backends = Vec::new();
        for name in SERVICES {
            backends.push(Echo::start(name).await);
        }
        Replay {
            world: World::start().await,
            authority: Authority::new("cases"),
            backends,
            h2c: Echo::start(SERVICES[0]).await,
            network: free_port(),
            addresses: BTreeMap::new(),
            proxies: BTreeMap::new(),
        }
    }

    /// What the cases expect of the cluster that they run in.
    fn environment(&self) -> String {
        let (first, others) = self.backends.split_first().unwrap();
        let names = ["example.org", "second-example.org", "unknown-example.org", "*.wildcard.org"];
        let identity = self.authority.issue(&names);
        let mut parts = vec![
            gateway_class(),
            tls_secret(&format!("{INFRA}/tls-validity-checks-certificate"), &identity),
            tls_secret("gateway-conformance-web-backend/certificate", &identity),
            endpoint_slice(
                &first.name,
                &[("first-port", first), ("second-port", &self.h2c), ("third-port", first)],
            ),
            endpoint_slice(&format!("{INFRA}/headless"), &[("first-port", first)]),
        ];
        parts.extend(others.iter().map(|backend| endpoint_slice(&backend.name, &[("", backend)])));
        parts.concat()
    }

    /// The file's text, but with an address for each Gateway and the backend's real port in each EndpointSlice.
    fn manifest(&mut self, path: &Path) -> String {
        let text = std::fs::read_to_string(path).unwrap();
        let text = text
            .replace("{GATEWAY_CLASS_NAME}", "chancery")
            .replace("{GATEWAY_CONTROLLER_NAME}", CONTROLLER);
        let adapt = |document: &str| {
            let mut object: Value = serde_saphyr::from_str(document).unwrap();
            match object["kind"].as_str() {
                Some("Gateway") => {
                    let part = |key: &str| object["metadata"][key].as_str().unwrap();
                    let address = self.address(&format!("{}/{}", part("namespace"), part("name")));
                    object["spec"]["addresses"] = json!([{"value": address}]);
                }
                Some("EndpointSlice") => {
                    object["ports"][0]["port"] = self.backends[0].addr.port().into()
                }
                _ => return format!("---\n{document}\n"),
            }
            format!("---\n{object}\n")
        };
        text.trim_start_matches("---").split("\n---").map(adapt).collect()
    }

    fn address(&mut self, gateway: &str) -> IpAddr {
        let [high, low] = self.network.to_be_bytes();
        let next = [127, high, low, u8::try_from(self.addresses.len() + 1).unwrap()];
        *self.addresses.entry(gateway.to_owned()).or_insert(next.into())
    }

    /// Starts the Gateway's proxy if it has none.
    async fn socket(&mut self, gateway: &str, port: u16) -> SocketAddr {
        if !self.proxies.contains_key(gateway) {
            let proxy = self.world.proxy(Mode::Delta, &format!("--gateway={gateway}")).await;
            self.proxies.insert(gateway.to_owned(), proxy);
        }
        (self.addresses[gateway], port).into()
    }

    async fn change(&self, Change { op, kind, object, patch }: &Change) {
        let id = id(kind, object);
        if op == "delete" {
            self.world.delete(&id).await;
            return;
        }
        let mut object = self.world.get(&id).await;
        let generation = |object: &Value| object["metadata"]["generation"].as_u64().unwrap();
        json_patch::patch(&mut object, patch.as_ref().unwrap()).unwrap();
        self.world.apply(&object.to_string()).await;
        assert_eq!(generation(&self.world.get(&id).await), generation(&object) + 1, "{id}");
    }

    /// Status is committed with its object, so nothing here needs to wait.
    async fn check_condition(&self, expected: &Condition) {
        let object = self.world.get(&id(&expected.kind, &expected.object)).await;
        let status = &object["status"];
        for place in
            [status].into_iter().chain(items(&status["parents"])).chain(items(&status["listeners"]))
        {
            for condition in items(&place["conditions"]) {
                assert_eq!(
                    condition["observedGeneration"], object["metadata"]["generation"],
                    "{object}"
                );
                assert!(condition["lastTransitionTime"].is_string(), "{object}");
            }
        }
        let place = match (&expected.parent, &expected.listener) {
            (Some(parent), _) => items(&status["parents"]).iter().find(|entry| {
                let to = &entry["parentRef"];
                let namespace = to.get("namespace").unwrap_or(&object["metadata"]["namespace"]);
                let (wanted_namespace, wanted_name) = parent.split_once('/').unwrap();
                (namespace == wanted_namespace && to["name"] == wanted_name)
                    && (to["group"] == "gateway.networking.k8s.io" && to["kind"] == "Gateway")
                    && entry["controllerName"] == CONTROLLER
            }),
            (_, Some(name)) => {
                items(&status["listeners"]).iter().find(|listener| listener["name"] == **name)
            }
            _ => Some(status),
        };
        let holds =
            place.and_then(|place| condition_in(place, &expected.r#type)).is_some_and(|found| {
                expected.status.as_ref().is_none_or(|wanted| found["status"] == **wanted)
                    && expected.reason.as_ref().is_none_or(|wanted| found["reason"] == **wanted)
            });
        assert!(holds, "expected {expected:?} in {status}");
    }

    async fn check_listener(&self, expected: &Listener, all: &[Listener]) {
        let gateway = self.world.get(&id("Gateway", &expected.gateway)).await;
        let listeners = items(&gateway["status"]["listeners"]);
        assert_eq!(
            listeners.len(),
            all.iter().filter(|listener| listener.gateway == expected.gateway).count()
        );
        let found = listeners
            .iter()
            .find(|listener| listener["name"] == expected.name)
            .expect(&expected.name);
        assert_eq!(found["attachedRoutes"], expected.attached_routes, "{found}");
        if let Some(wanted) = &expected.supported_kinds {
            let kinds = found["supportedKinds"].as_array().unwrap();
            let has = |wanted: &String| kinds.iter().any(|kind| kind["kind"] == **wanted);
            assert!(wanted.is_empty() == kinds.is_empty() && wanted.iter().all(has), "{found}");
        }
    }
}
