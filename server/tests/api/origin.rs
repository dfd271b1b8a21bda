//! An open API against web pages.

use crate::harness::{protected, replica};

#[tokio::test]
async fn an_open_api_takes_nothing_from_a_page_of_another_origin() {
    let api = replica().await;
    let (own, rebound) = (("host", "127.0.0.1:18080"), ("host", "page.test:18080"));
    for (headers, is_let_in) in [
        (&[own][..], true),
        (&[("host", "LOCALHOST")], true),
        (&[("host", "[::1]:18080")], true),
        (&[own, ("sec-fetch-site", "none")], true),
        (&[own, ("origin", "http://127.0.0.1:18080"), ("sec-fetch-site", "same-origin")], true),
        (&[rebound, ("sec-chancery-client", "1")], true),
        (&[own, ("origin", "http://page.test")], false),
        (&[own, ("origin", "http://127.0.0.1:3000")], false),
        (&[own, ("origin", "null")], false),
        (&[own, ("sec-fetch-site", "cross-site")], false),
        (&[own, ("sec-fetch-site", "same-site")], false),
        (&[rebound], false),
        (&[rebound, ("origin", "http://page.test:18080")], false),
        (&[("host", "localhost.page.test")], false),
        (&[("host", "127.0.0.1.page.test")], false),
    ] {
        for (method, path, status) in [
            ("GET", "/v1/snapshots", 200),
            ("GET", "/metrics", 200),
            ("POST", "/v1/snapshots/web/rollback", 404),
            ("OPTIONS", "/v1/snapshots/web", 405),
        ] {
            let call = headers
                .iter()
                .fold(api.call(method, path, ()), |call, (name, value)| call.header(name, value));
            let answer = call.send().await;
            assert_eq!(answer.status, if is_let_in { status } else { 403 }, "{path} {headers:?}");
            assert_eq!(answer.header("access-control-allow-origin"), "");
        }
    }
    assert_eq!(api.get("/readyz").header(rebound.0, rebound.1).send().await.status, 200);

    let exposed =
        api.with_access(chancery_server::api::Access { any_host: true, ..Default::default() });
    let get = || exposed.get("/v1/snapshots").header(rebound.0, rebound.1);
    get().expect(200).await;
    get().header("origin", "http://other.test").expect(403).await;
    protected(&["a"]).await[0].get("/v1/snapshots").header(rebound.0, rebound.1).expect(200).await;
}
