//! What the server does for the console. The page itself is tested in a browser, by `scripts/test-console`.

use std::path::Path;

use serde_json::json;

use crate::harness::{protected, replica};

const BROWSER: &str = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8";

#[tokio::test]
async fn only_a_client_that_names_html_gets_the_page_in_place_of_the_index() {
    let api = protected(&["a"]).await[0].without_token();
    for accept in ["*/*", "application/json", "text/*", "text/html;q=0, */*"] {
        assert_eq!(api.get("/").header("accept", accept).expect(200).await["name"], "chancery");
    }
    assert_eq!(api.get("/").send().await.header("vary"), "accept");
    let page = api.get("/").header("accept", BROWSER).send().await;
    assert!(page.text().starts_with("<!doctype html>"));
    assert_eq!(page.header("vary"), "accept");
    assert!(page.header("content-security-policy").starts_with("default-src 'none'"));
}

#[tokio::test]
async fn every_file_of_the_console_is_served_as_it_is_and_no_other() {
    let api = protected(&["a"]).await[0].without_token();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../console/src");
    let (mut paths, mut served) = (vec![root.clone()], 0);
    while let Some(path) = paths.pop() {
        let name = path.strip_prefix(&root).unwrap().display();
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path
            .extension()
            .is_some_and(|extension| extension == "js" || extension == "css" || extension == "svg")
        {
            let answer = api.get(&format!("/console/{name}")).send().await;
            assert_eq!(answer.status, 200, "add {name} to FILES in server/src/api/console.rs");
            assert_eq!(answer.body, std::fs::read(&path).unwrap(), "{name}");
            served += 1;
        }
    }
    assert!(served > 10);
    for name in ["nothing.js", "../package.json", "%2e%2e/package.json"] {
        api.get(&format!("/console/{name}")).expect(404).await;
    }
}

#[tokio::test]
async fn a_link_on_another_site_opens_the_page_and_reaches_no_data() {
    let api = replica().await;
    let follow = |path| api.get(path).header("sec-fetch-site", "cross-site");
    assert_eq!(follow("/").header("accept", BROWSER).send().await.status, 200);
    follow("/").expect(403).await;
    follow("/v1/snapshots").header("accept", BROWSER).expect(403).await;
}

#[tokio::test]
async fn a_caller_is_told_who_it_is() {
    let anyone = replica().await.get("/v1/identity").expect(200).await;
    assert_eq!(anyone, json!({"name": null, "role": "admin", "prefixes": []}));
    let holder = protected(&["a"]).await[0].holder("ci", "write", &["shop"]).await;
    let identity = holder.get("/v1/identity").expect(200).await;
    assert_eq!(identity, json!({"name": "ci", "role": "write", "prefixes": ["shop"]}));
}

#[tokio::test]
async fn counts_and_latency_come_from_every_member() {
    let replicas = protected(&["a", "b", "c"]).await;
    let api = &replicas[0];
    // A member that takes over a second counts as unreachable.
    let of_all = async |path| {
        for _ in 0..60 {
            let reply = api.get(path).expect(200).await;
            if reply["unreachable"] == json!([]) {
                return reply;
            }
        }
        panic!("some member never answers {path}");
    };
    let latency = of_all("/v1/cluster/latency").await;
    for member in ["a", "b", "c"] {
        for lane in ["partial", "full"] {
            assert_eq!(latency["replicas"][member][lane]["bounds_us"][0], 1000, "{latency}");
        }
    }
    assert_eq!(of_all("/v1/proxies/counts").await["all"]["synced"], 0);
    api.get("/v1/proxies?search=1+2+3+4+5+6+7+8+9").expect(400).await;
}
