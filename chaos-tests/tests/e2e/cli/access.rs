//! Tokens, the audit trail and redaction, through the commands.

use chancery_chaos_tests::*;

use super::{has, rows, run, words};

#[tokio::test]
async fn products_with_their_own_tokens() {
    let cluster = Cluster::one().await;
    let (certificate, scratch) = (Certificate::new("shop"), &cluster.scratch);
    let key_line = certificate.key.lines().nth(1).unwrap();
    let secret = config::certificate_secret("site", &certificate);
    scratch.write("shop.json", config::resources([secret]).to_string());

    has(
        &run(&cluster, "token create ci --role write").await.expect_code(1).stderr,
        &["admin", "--force"],
    );
    let boss = run(&cluster, "token create boss --role admin").await.success().stdout;
    scratch.write("boss", &boss);
    has(&run(&cluster, "get").await.expect_code(1).stderr, &["needs a token", "--token-file"]);
    let create = "--token-file boss token create ci --role write --prefix shop --ttl 90d -o json";
    let ci = run(&cluster, create).await.success().json()["token"].as_str().unwrap().to_owned();
    let with = |variable, value: &str, line: &str| {
        cluster.cli(words(line)).env(variable, value).current_dir(scratch.path()).run()
    };
    let as_ci = |line| with("CHANCERY_TOKEN", &ci, line);
    let as_boss = |line| with("CHANCERY_TOKEN_FILE", "boss", line);

    as_ci("apply -f shop.json --snapshot shop --author mallory").await.success();
    has(
        &as_ci("apply -f shop.json --snapshot shopping").await.expect_code(1).stderr,
        &["does not cover"],
    );
    let shown = as_ci("get shop").await.success().stdout;
    assert!(
        shown.contains("[redacted]") && shown.contains("author: ci") && !shown.contains(key_line)
    );
    scratch.write("shown.yaml", shown);
    has(&as_ci("apply -f shown.yaml").await.success().stdout, &["unchanged"]);
    has(
        &as_ci("apply -f shown.yaml --snapshot shop-2").await.expect_code(1).stderr,
        &["placeholder"],
    );
    as_ci("get shop --reveal").await.expect_code(1);
    has(&as_boss("get shop --reveal").await.success().stdout, &[key_line]);

    // A flag wins over the other flag's variable.
    as_ci("token list --token-file boss").await.success();
    with("CHANCERY_TOKEN_FILE", "boss", &format!("token list --token {ci}")).await.expect_code(1);
    let tokens = as_boss("token list").await.success();
    assert_eq!(rows(&tokens)[1][..4], ["ci", "write", "shop", "valid"]);
    as_boss("token revoke ci").await.success();
    has(&as_ci("get shop").await.expect_code(1).stderr, &["revoked"]);
    let audit = as_boss("audit --last 2").await.success();
    let changes: Vec<_> = rows(&audit).iter().map(|row| row[2..6].join(" ")).collect();
    assert_eq!(changes, ["boss token.revoke - ci", "ci snapshot.put shop -"]);

    let malformed = with("CHANCERY_TOKEN", "two words", "get").await.expect_code(2).stderr;
    assert!(malformed.contains("one word") && !malformed.contains("two"));
    has(&with("CHANCERY_TOKEN_FILE", "nowhere", "get").await.expect_code(2).stderr, &["nowhere"]);
    let log = cluster[0].log();
    has(&log, &["sensitive values were asked for", "read refused"]);
    assert!(![boss.trim(), &ci, key_line].iter().any(|secret| log.contains(secret)));
}

#[tokio::test]
async fn completions_and_the_manual_page_name_every_command() {
    let scratch = Scratch::new();
    let script = Cli::new(["completions", "bash"]).run().await.success().stdout;
    let complete = "COMP_WORDS=(chancery member pro) COMP_CWORD=2; _chancery chancery pro member; echo $COMPREPLY";
    let file = scratch.write("complete.sh", format!("{script}\n{complete}"));
    assert_eq!(std::process::Command::new("bash").arg(file).output().unwrap().stdout, b"promote\n");

    let page = Cli::new(["man"]).run().await.success().stdout;
    has(
        &page,
        &[".TH chancery 1", ".SS \"chancery token create\"", r"\-\-data\-dir", "Exit codes"],
    );
    assert!(!page.contains("guard") && !script.contains("guard"));
    Cli::new(["man", "--out-dir"]).arg(scratch.join("man1")).run().await.success();
    has(&scratch.read("man1/chancery-member-add.1"), &[r"\-\-peer\-addr"]);
}
