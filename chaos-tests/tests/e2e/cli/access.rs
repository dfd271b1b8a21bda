//! Tokens, the audit trail and redaction, through the commands.

use chancery_api::tokens::TokenCreated;
use chancery_chaos_tests::xds::{Client, SECRET};
use chancery_chaos_tests::*;

use super::node::Node;
use super::{offline, rows, words};

#[tokio::test]
async fn products_with_their_own_tokens() {
    let cluster = Cluster::one().await;
    let (certificate, scratch) = (Certificate::new("shop"), &cluster.scratch);
    let key_line = certificate.key.lines().nth(1).unwrap();
    let secret = config::certificate_secret("site", &certificate);
    scratch.write("shop.json", config::resources([secret]).to_string());

    cluster.run("token create ci --role write").await.fails(1, &["admin", "--force"]);
    let boss = cluster.run("token create boss --role admin").await.success().stdout;
    scratch.write("boss", &boss);
    cluster.run("get").await.fails(1, &["needs a token", "--token-file"]);
    let create = "--token-file boss token create ci --role write --prefix shop --ttl 90d -o json";
    let ci = cluster.run(create).await.success().parse::<TokenCreated>().token.unwrap();
    let with = |variable, value: &str, line: &str| {
        cluster.cli(words(line)).env(variable, value).current_dir(scratch.path()).run()
    };
    let as_ci = |line| with("CHANCERY_TOKEN", &ci, line);
    let as_boss = |line| with("CHANCERY_TOKEN_FILE", "boss", line);

    as_ci("apply -f shop.json --snapshot shop --author mallory").await.success();
    as_ci("apply -f shop.json --snapshot shopping").await.fails(1, &["does not cover"]);
    let shown = as_ci("get shop").await.success().stdout;
    assert!(
        shown.contains("[redacted]") && shown.contains("author: ci") && !shown.contains(key_line)
    );
    scratch.write("shown.yaml", shown);
    as_ci("apply -f shown.yaml").await.prints(&["unchanged"]);
    as_ci("apply -f shown.yaml --snapshot shop-2").await.fails(1, &["placeholder"]);
    as_ci("get shop --reveal").await.expect_code(1);
    as_boss("get shop --reveal").await.prints(&[key_line]);

    let mut own = Client::connect(cluster[0].xds, Mode::Delta, "p1").await.in_cluster("shop");
    own.subscribe(SECRET, &["site"]);
    let response = own.expect(SECRET).await;
    own.nack(&response, &format!("cannot load {key_line}"));
    let mut foreign =
        Client::connect(cluster[0].xds, Mode::Delta, "p2").await.in_cluster("shopping");
    foreign.subscribe(SECRET, &["site"]);
    eventually("both proxies are listed, and one has rejected", async || {
        let all = as_boss("proxies --reveal").await.success();
        if all.stdout.contains(key_line) && all.stdout.contains("p2") { Ok(()) } else { Err(all) }
    })
    .await;
    let listed = as_ci("proxies").await.success().stdout;
    assert!(listed.contains("p1: cannot load [redacted]") && !listed.contains("p2"), "{listed}");
    as_ci("apply -f shown.yaml --wait").await.fails(1, &["cannot load [redacted]"]);

    // A flag wins over the other flag's variable.
    as_ci("token list --token-file boss").await.success();
    with("CHANCERY_TOKEN_FILE", "boss", &format!("token list --token {ci}")).await.expect_code(1);
    let tokens = as_boss("token list").await.success();
    assert_eq!(rows(&tokens)[1][..4], ["ci", "write", "shop", "valid"]);
    as_boss("token revoke ci").await.success();
    as_ci("get shop").await.fails(1, &["revoked"]);
    let audit = as_boss("audit --last 2").await.success();
    let changes: Vec<_> = rows(&audit).iter().map(|row| row[2..6].join(" ")).collect();
    assert_eq!(changes, ["boss token.revoke - ci", "ci snapshot.put shop -"]);

    let malformed = with("CHANCERY_TOKEN", "two words", "get").await.expect_code(2).stderr;
    assert!(malformed.contains("one word") && !malformed.contains("two"));
    with("CHANCERY_TOKEN_FILE", "nowhere", "get").await.fails(2, &["nowhere"]);
    let log = cluster[0].log();
    assert_contains(&log, &["sensitive values were asked for", "read refused"]);
    assert!(![boss.trim(), &ci, key_line].iter().any(|secret| log.contains(secret)));
}

#[tokio::test]
async fn https_with_a_root_token() {
    let scratch = Scratch::new();
    for folder in ["ours", "theirs"] {
        offline(&scratch, &format!("certs --dir {folder} --member a")).await.success();
    }
    scratch.write("root", "sixteen-or-more-characters\n");
    let security = "--tls-cert ours/member-a.pem --tls-key ours/member-a.key --tls-ca ours/ca.pem --root-token-file root";
    let node = Node::anywhere(
        &scratch,
        &format!("serve --name a --data-dir a --peer-addr {} {security}", free_addr()),
    );
    let port = node.admin.port();
    let write =
        format!("token create ci --role read --token-file root --server https://localhost:{port}");
    offline(&scratch, &format!("{write} --ca-cert ours/ca.pem --retry-for 60s")).await.success();

    for (line, code, says) in [
        (format!("{write} --retry-for 0s"), 3, "--ca-cert"),
        (format!("{write} --retry-for 0s --ca-cert theirs/ca.pem"), 3, "invalid peer certificate"),
        (format!("{write} --ca-cert root"), 2, "no certificate"),
        (format!("delete web --retry-for 0s --server 127.0.0.1:{port}"), 3, "https://"),
        (
            format!("get --ca-cert ours/ca.pem --server https://127.0.0.1:{port}"),
            1,
            "needs a token",
        ),
    ] {
        offline(&scratch, &line).await.fails(code, &[says]);
    }
}

#[tokio::test]
async fn completions_and_the_manual_page_name_every_command() {
    let scratch = Scratch::new();
    let script = Cli::new(["completions", "bash"]).run().await.success().stdout;
    let complete = "COMP_WORDS=(chancery member pro) COMP_CWORD=2; _chancery chancery pro member; echo $COMPREPLY";
    let file = scratch.write("complete.sh", format!("{script}\n{complete}"));
    assert_eq!(std::process::Command::new("bash").arg(file).output().unwrap().stdout, b"promote\n");

    let page = Cli::new(["man"]).run().await.success().stdout;
    assert_contains(
        &page,
        &[".TH chancery 1", ".SS \"chancery token create\"", r"\-\-data\-dir", "Exit codes"],
    );
    assert!(!page.contains(r"dev\-guard") && !script.contains("dev-guard"));
    Cli::new(["man", "--out-dir"]).arg(scratch.join("man1")).run().await.success();
    assert_contains(&scratch.read("man1/chancery-member-add.1"), &[r"\-\-peer\-addr"]);
}
