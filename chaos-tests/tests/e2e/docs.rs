//! Runs the commands that the manual shows against a real cluster.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use chancery_chaos_tests::{Cluster, DEADLINE, Release, config, programs};

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// The contents of a page's code blocks in one language.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(repository().join("docs").join(page)).unwrap();
    let fence = format!("```{language}\n");
    text.split(&fence)
        .skip(1)
        .filter_map(|rest| rest.split("```").next())
        .map(str::to_owned)
        .collect()
}

/// A cluster whose folder looks like the repository's root, with the programs in `bin`.
async fn workplace() -> Cluster {
    let cluster = Cluster::one().await;
    std::fs::create_dir(cluster.scratch.join("bin")).unwrap();
    let links = [
        ("examples", repository().join("examples")),
        ("bin/chancery", programs::chancery()),
        ("bin/envoy", programs::envoy(Release::Newest)),
    ];
    for (name, target) in links {
        std::os::unix::fs::symlink(target, cluster.scratch.join(name)).unwrap();
    }
    cluster
}

/// Returns what the script printed on stdout.
async fn bash(cluster: &Cluster, script: &str, code: i32) -> String {
    let admin = cluster[0].admin.to_string();
    let path =
        format!("{}:{}", cluster.scratch.join("bin").display(), std::env::var("PATH").unwrap());
    let mut shell = tokio::process::Command::new("bash");
    shell.args(["-eo", "pipefail", "-c", &script.replace("127.0.0.1:18080", &admin)]);
    shell.current_dir(cluster.scratch.path()).stdin(Stdio::null()).kill_on_drop(true);
    shell.env_clear().env("PATH", path).env("CHANCERY_SERVER", &admin);
    let output = tokio::time::timeout(DEADLINE, shell.output()).await.expect(script).unwrap();
    let (stdout, stderr) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert_eq!(output.status.code(), Some(code), "{script}\n{stdout}{stderr}");
    stdout.into_owned()
}

/// Words that hold a digit, such as hashes and times, may differ from run to run.
fn shape(text: &str) -> Vec<&str> {
    let blur = |word| if str::contains(word, |c: char| c.is_ascii_digit()) { "#" } else { word };
    text.split_whitespace().map(blur).collect()
}

/// In a `console` block, a line that starts with `$ ` is a command, and the lines after it are what it prints. A
/// command must exit 0 unless it ends in `# exits N`.
async fn prints_what_it_shows(page: &str, least_steps: usize) {
    let cluster = workplace().await;
    let session = format!("\n{}", blocks(page, "console").concat());
    let steps: Vec<&str> = session.split("\n$ ").skip(1).collect();
    assert!(steps.len() >= least_steps);
    for step in steps {
        let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
        let code = command.rsplit_once("# exits ").map_or(0, |(_, code)| code.parse().unwrap());
        let printed = bash(&cluster, command, code).await;
        assert_eq!(shape(&printed), shape(shown), "{command}\n{printed}");
    }
}

#[tokio::test]
async fn the_cli_page_prints_what_it_shows() {
    prints_what_it_shows("cli.md", 20).await;
}

#[tokio::test]
async fn the_gateway_api_page_prints_what_it_shows() {
    prints_what_it_shows("gateway-api.md", 2).await;
}

#[tokio::test]
async fn the_manifests_page_prints_what_it_shows() {
    prints_what_it_shows("manifests.md", 10).await;
}

#[tokio::test]
async fn the_security_page_prints_what_it_shows() {
    prints_what_it_shows("security.md", 2).await;
}

#[tokio::test]
async fn the_regions_page_prints_what_it_shows() {
    prints_what_it_shows("regions.md", 2).await;
}

#[tokio::test]
async fn the_rollouts_page_prints_what_it_shows() {
    prints_what_it_shows("rollouts.md", 5).await;
}

/// Each block starts from the state that the page assumes: a snapshot `edge` with five versions, and the files that
/// it names. Every request must succeed.
#[tokio::test]
async fn the_rest_page_sends_requests_that_succeed() {
    const PRELUDE: &str = r#"
        api=http://127.0.0.1:18080 BUILD_ID=1
        curl() { command curl --silent --show-error --fail-with-body "$@"; }
        protoc() { test -f acme.pb; }
    "#;
    let cluster = workplace().await;
    cluster.scratch.write("envoy.yaml", config::envoy_yaml(10000, 8000));
    cluster.scratch.write("acme.pb", crate::cli::acme_descriptors());
    let mut scripts = blocks("rest.md", "sh");
    scripts.extend(blocks("rollouts.md", "sh"));
    scripts.retain(|script| script.contains("curl "));
    assert!(scripts.len() > 5);
    for script in scripts {
        for version in 1..=5 {
            cluster.rest().apply("edge", config::envoy_yaml(10000, 8000 + version)).await;
        }
        bash(&cluster, &format!("{PRELUDE}\n{script}"), 0).await;
        cluster.rest().delete("/v1/snapshots/edge").await.ok();
    }
}
