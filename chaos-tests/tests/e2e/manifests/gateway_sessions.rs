//! A rule's `sessionPersistence`.

use std::collections::{BTreeMap, BTreeSet};

use chancery_chaos_tests::Flavor;

use super::edge::Edge;
use super::*;

on_both_envoys!(a_session_keeps_its_host_and_goes_before_the_weights);

#[derive(Default)]
struct Browser {
    cookies: BTreeMap<String, String>,
}

impl Browser {
    /// The backends that answered.
    async fn visit(&mut self, call: &Call, times: usize) -> Vec<String> {
        let mut backends = BTreeSet::new();
        for _ in 0..times {
            let cookies: String =
                self.cookies.iter().map(|(name, value)| format!("{name}={value}; ")).collect();
            let reply = call
                .clone()
                .header("cookie", &format!("{cookies}theme=dark"))
                .send()
                .await
                .unwrap();
            assert_eq!(reply.status, 200);
            for cookie in reply.headers.get("set-cookie").iter().flat_map(|value| value.split(','))
            {
                let (name, value) = cookie.split(';').next().unwrap().split_once('=').unwrap();
                self.cookies.insert(name.to_owned(), value.to_owned());
            }
            backends.insert(reply.body);
        }
        Vec::from_iter(backends)
    }
}

async fn a_session_keeps_its_host_and_goes_before_the_weights(flavor: Flavor) {
    let (edge, twin) = (Edge::start(flavor).await, Echo::start("twin").await);
    let second =
        endpoint_slice("app/one", &[("", &twin)]).replace(r#""name":"one""#, r#""name":"twin""#);
    edge.world.apply(&second).await;
    let rules = |backends: &str| {
        format!(
            "rules:
- {{sessionPersistence: {{}}, backendRefs: [{backends}]}}
- matches: [{{path: {{value: /kept}}}}]
  sessionPersistence: {{sessionName: cart, absoluteTimeout: 1h, cookieConfig: {{lifetimeType: Permanent}}}}
  backendRefs: [{{name: one, port: 80}}]
- matches: [{{path: {{value: /header}}}}]
  sessionPersistence: {{sessionName: X-Desk, type: Header}}
  backendRefs: [{{name: one, port: 80}}]"
        )
    };
    edge.route("HTTPRoute", "site", &rules("{name: one, port: 80}")).await;
    let call = edge.get("/");
    call.until("one").await;
    call.until("twin").await;
    let mut regular = Browser::default();
    let host = regular.visit(&call, 20).await;
    assert_eq!(host.len(), 1);

    let cookies = edge.get("/kept").send().await.unwrap().headers["set-cookie"].clone();
    assert!(cookies.contains("cart=") && cookies.matches("Max-Age=3600").count() == 2, "{cookies}");
    let first = edge.get("/header").send().await.unwrap();
    for _ in 0..20 {
        let again = edge.get("/header").header("x-desk", &first.headers["x-desk"]);
        assert_eq!(again.outcome().await, first.body);
    }

    let canary = "{name: two, port: 80, weight: 1000000}, {name: one, port: 80}";
    edge.route("HTTPRoute", "site", &rules(canary)).await;
    call.until("two").await;
    assert_eq!(regular.visit(&call, 20).await, host);
    let mut newcomer = Browser::default();
    assert_eq!(newcomer.visit(&call, 1).await, ["two"]);

    let drained = "{name: two, port: 80, weight: 0}, {name: one, port: 80}";
    edge.route("HTTPRoute", "site", &rules(drained)).await;
    call.until("one").await;
    let moved = newcomer.visit(&call, 20).await;
    assert!(moved == ["one"] || moved == ["twin"], "{moved:?}");
    assert_eq!(regular.visit(&call, 20).await, host);
}
