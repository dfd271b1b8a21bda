//! Files as people save them, and mistakes as people make them, through REST.

mod verdicts;

use std::path::PathBuf;

use chancery_api::problem::Finding;
use chancery_api::snapshots::{SnapshotList, SnapshotWritten};
use chancery_chaos_tests::config::*;
use chancery_chaos_tests::xds::{CLUSTER, Client, ENDPOINTS};
use chancery_chaos_tests::*;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

const PATH: &str = "/v1/snapshots/edge";

/// No Envoy is given this file, so its ports need not be free.
fn clean_file() -> String {
    envoy_yaml(10_000, 8080)
        .replace("stat_prefix: web", "stat_prefix: web\n          use_remote_address: true")
        .replace("type: STATIC", "type: STATIC\n    lb_policy: LEAST_REQUEST\n    per_connection_buffer_limit_bytes: 4096")
}

#[track_caller]
fn edited(from: &str, to: &str) -> String {
    assert!(clean_file().contains(from), "the file has no {from:?}");
    clean_file().replacen(from, to, 1)
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

#[tokio::test]
async fn every_spelling_gives_the_same_hash() {
    let (cluster, clean) = (Cluster::three().await, clean_file());
    let hash = cluster.rest().apply("edge", &clean).await.hash;
    let edits = [
        ("LEAST_REQUEST", "least_request"),
        ("LEAST_REQUEST", "1"),
        ("connect_timeout", "connectTimeout"),
        ("static_resources", "staticResources"),
        (r#"["*"]"#, r#""*""#),
        ("30s", "{seconds: 30}"),
        ("4096", "{value: 4096}"),
        ("4096", r#""4096""#),
        ("4096", "0x1000"),
        ("4096", "010000"),
        ("true", r#""true""#),
        ("true", "yes"),
        ("true", "on"),
        ("type: STATIC", "type: STATIC\n    health_checks: null\n    outlier_detection:"),
        ("type: STATIC", "type: STATIC\n    type: STATIC"),
        ("type: STATIC", "<<: {type: STATIC}"),
        ("type: STATIC", "type: STATIC  # no DNS\n# here"),
        ("  clusters:\n", "---\nstatic_resources:\n  clusters:\n"),
    ];
    let mut spellings: Vec<(String, Vec<u8>)> =
        edits.map(|(from, to)| (to.into(), edited(from, to).into())).into();
    let anchored =
        format!("!ignore defaults:\n  timeout: &timeout 30s\n{}", edited("30s", "*timeout"));
    spellings.extend([
        ("an anchor under an ignored key".into(), anchored.into()),
        ("a byte-order mark".into(), format!("\u{feff}{clean}").into()),
        ("CRLF".into(), clean.replace('\n', "\r\n").into()),
        ("UTF-16LE".into(), utf16(&clean.replace('\n', "\r\n"), u16::to_le_bytes)),
        ("UTF-16BE".into(), utf16(&clean, u16::to_be_bytes)),
        ("separators around it".into(), format!("---\n{clean}---\n").into()),
        ("JSON, as read back".into(), cluster.rest().get(PATH).await.text.into()),
        (
            "YAML, as read back".into(),
            cluster.rest().get(PATH).header("accept", "application/yaml").await.text.into(),
        ),
    ]);

    // The first is what curl sends by default.
    let content_types =
        ["application/x-www-form-urlencoded", "application/json", "application/yaml", "text/plain"];
    let mut wrong = Vec::new();
    for (count, (spelling, body)) in spellings.into_iter().enumerate() {
        let reply = cluster[count % 3]
            .rest
            .put(PATH, body)
            .header("content-type", content_types[count % 4])
            .await;
        if reply.parse_if_ok::<SnapshotWritten>().is_none_or(|written| written.hash != hash) {
            wrong.push((spelling, reply));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert_eq!(cluster.rest().current("edge").await.version, 1);
}

#[tokio::test]
async fn a_mistake_is_named_with_its_place_and_nothing_is_stored() {
    let cluster = Cluster::three().await;
    let manager =
        "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";
    let v2_manager = "envoy.config.filter.network.http_connection_manager.v2.HttpConnectionManager";
    // The edit, then a part of the field's path, and a part of the message.
    let mistakes = [
        ("connect_timeout", "conect_timeout", "conect_timeout", "connect_timeout"),
        ("30s", "500ms", "connect_timeout", "0.5s"),
        (manager, v2_manager, "typed_config", "v3"),
        ("router.v3.Router", "router.v3.Rooter", "typed_config", "router.v3.Router"),
        ("port_value: 10000", "port_value: 70000", "port_value", "65535"),
        ("{cluster: web}", "{cluster: wbe}", "cluster", "wbe"),
        ("stat_prefix: web", "stat_prefix: ''", "stat_prefix", ""),
    ];
    let mut wrong = Vec::new();
    for (count, (from, to, field, words)) in mistakes.into_iter().enumerate() {
        let file = edited(from, to);
        let line = file.lines().position(|line| line.contains(to)).unwrap() + 1;
        let reply = cluster[count % 3].rest.put(PATH, file).await;
        let is_located = |error: &Finding| {
            error.resource.is_some()
                && error.field.as_ref().is_some_and(|path| path.contains(field))
                && error.message.contains(words)
                && error.line == Some(line as u32)
        };
        let is_problem =
            reply.status == 422 && reply.header("content-type") == Some("application/problem+json");
        if !(is_problem && reply.problem().errors.first().is_some_and(is_located)) {
            wrong.push((to, line, reply));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");

    let three = edited("30s", "500ms").replace("10000", "70000").replace("lb_policy", "lb_polcy");
    let problem = cluster.rest().put(PATH, three).await.expect_status(422).problem();
    assert_eq!(problem.errors.len(), 3, "{problem:?}");

    for unreadable in ["", " \n# Nothing.\n", "resources: [", "\0\u{1}\u{2}"] {
        let reply = cluster.rest().put(PATH, unreadable).await;
        assert!([400, 422].contains(&reply.status), "{unreadable:?}: {reply:?}");
    }
    cluster.rest().get(PATH).await.expect_status(404);
}

#[tokio::test]
async fn limits_on_size_nesting_and_aliases_refuse() {
    let cluster = Cluster::one().await;
    let in_a_layer = |value: &str| {
        format!("resources:\n- \"@type\": {}\n  name: flags\n  layer:\n{value}", xds::RUNTIME)
    };
    let deep = in_a_layer(&format!("    deep: {}{}\n", "[".repeat(100_000), "]".repeat(100_000)));
    let mut aliases = String::from("    a0: &a0 [x]\n");
    for level in 1..=12 {
        aliases += &format!(
            "    a{level}: &a{level} [{}]\n",
            vec![format!("*a{}", level - 1); 10].join(", ")
        );
    }
    for body in [deep, in_a_layer(&aliases)] {
        let reply = cluster.rest().put(PATH, body).await;
        assert!([400, 413, 422].contains(&reply.problem().status), "{reply:?}");
    }

    // The server may answer before it has read all, so the reply is read while the body is being sent.
    let (reader, mut writer) = TcpStream::connect(cluster[0].admin).await.unwrap().into_split();
    let send = async {
        let head = format!(
            "PUT {PATH} HTTP/1.1\r\nhost: test\r\ncontent-length: {}\r\n\r\n",
            (64 << 20) + 1
        );
        writer.write_all(head.as_bytes()).await?;
        writer.write_all(&vec![b'#'; (64 << 20) + 1]).await
    };
    let mut lines = BufReader::new(reader).lines();
    let (_, status) =
        tokio::time::timeout(DEADLINE, async { tokio::join!(send, lines.next_line()) })
            .await
            .unwrap();
    assert!(
        status.as_ref().is_ok_and(|line| line.as_ref().is_some_and(|line| line.contains(" 413 "))),
        "{status:?}"
    );

    cluster.rest().get(PATH).await.expect_status(404);
    cluster.rest().put(PATH, clean_file()).await.expect_status(201);
}

#[tokio::test]
async fn a_snapshot_of_20000_resources_is_delivered() {
    let (cluster, a) = (Cluster::three().await, Backend::http1("a").await);
    let names: Vec<String> = (0..10_000).map(|count| format!("service-{count:05}")).collect();
    let snapshot =
        resources(names.iter().flat_map(|name| [eds_cluster(name), assignment(name, &[a.addr])]));
    let rest = &cluster[cluster.follower().await].rest;
    rest.put(PATH, snapshot).await.expect_status(201);

    let mut clients = Vec::new();
    for (replica, mode) in cluster.replicas.iter().zip([Mode::Sotw, Mode::Delta]) {
        eventually("the replica has the snapshot", async || {
            let list = replica.rest.get("/v1/snapshots").await.parse_if_ok::<SnapshotList>();
            list.is_some_and(|list| {
                list.snapshots.iter().any(|snapshot| snapshot.resources == 20_000)
            })
        })
        .await;
        let mut client = Client::connect(replica.xds, mode, "edge").await;
        client.subscribe_to_all(CLUSTER);
        assert!(client.accept(CLUSTER).await.names() == names, "{mode:?}: clusters are missing");
        client.subscribe(ENDPOINTS, &names);
        assert!(
            client.accept(ENDPOINTS).await.names() == names,
            "{mode:?}: assignments are missing"
        );
        clients.push(client);
    }

    rest.upsert("edge", [assignment(&names[7], &[])]).await;
    for client in &mut clients {
        let response = client.accept(ENDPOINTS).await;
        assert_eq!((response.resources.len(), response.hosts(&names[7])), (1, 0));
    }
}

/// These name hosts elsewhere, so no Envoy gets them.
#[tokio::test]
#[ignore = "needs files from envoyproxy/examples in CHANCERY_ENVOY_EXAMPLES"]
async fn public_files_are_accepted_and_read_back() {
    let folder = PathBuf::from(
        std::env::var_os("CHANCERY_ENVOY_EXAMPLES").expect("CHANCERY_ENVOY_EXAMPLES is set"),
    );
    let read = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap();
    let entries = std::fs::read_dir(&folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names: Vec<String> = entries.filter(|name| name.ends_with(".yaml")).collect();
    assert!(!names.is_empty(), "{} has no YAML files", folder.display());

    let cluster = Cluster::three().await;
    for (count, name) in names.iter().enumerate() {
        let (rest, path) = (&cluster[count % 3].rest, format!("/v1/snapshots/{name}"));
        let mut reply = rest.put(&path, read(name)).await;
        if name == "kafka--envoy.yaml" {
            assert!(
                reply.status == 422
                    && reply.text.contains("KafkaBroker")
                    && reply.text.contains("descriptor"),
                "{reply:?}"
            );
            continue;
        }
        if name == "dynamic-config-fs--lds.yaml" {
            reply.expect_status(422);
            reply = rest
                .put(&path, format!("{}\n---\n{}", read(name), read("dynamic-config-fs--cds.yaml")))
                .await;
        }
        assert_eq!(reply.status, 201, "{name}: {reply:?}");
        let again: SnapshotWritten = rest.put(&path, rest.get(&path).await.text).await.parse();
        assert!(!again.changed, "{name}");
    }
}
