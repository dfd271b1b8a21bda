//! Inputs that are too large or too deep are refused, and ordinary large ones are not.

use chancery_proto::{Class, MAX_INPUT_BYTES, to_yaml};

use crate::*;

#[track_caller]
fn assert_too_large(input: impl AsRef<[u8]>, cause: &str) {
    let problems = try_read(input).map(drop).unwrap_err();
    assert_eq!(problems.class, Class::TooLarge, "{problems}");
    assert!(problems.to_string().contains(cause), "{problems}");
}

#[test]
fn size() {
    assert_too_large(vec![b' '; MAX_INPUT_BYTES + 1], "64 MiB");
    assert_too_large(format!("[{}]", "?,".repeat(600_000)), "punctuation");
}

#[test]
fn alias_bombs() {
    let levels: String = (1..12)
        .map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)))
        .collect();
    assert_too_large(format!("a0: &a0 x\n{levels}"), "aliases expand");
    assert_too_large(
        format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(1000)),
        "aliases expand",
    );
    let merges: String =
        (1..40).map(|n| format!("a{n}: &a{n} {{<<: [*a{0}, *a{0}]}}\n", n - 1)).collect();
    assert_too_large(format!("a0: &a0 {{k: v}}\n{merges}"), "aliases expand");
}

#[test]
fn nesting() {
    let chain: String = (1..200).map(|n| format!("- &a{n} [*a{}]\n", n - 1)).collect();
    for input in [
        "[".repeat(100_000),
        "{\"a\":".repeat(100_000),
        "{a: ".repeat(100_000),
        "- ".repeat(100_000),
        format!("- &a0 x\n{chain}"),
    ] {
        assert_too_large(input, "nested");
    }
}

/// Whatever is accepted can be shown, compared and read back, on the stack of a Tokio worker.
#[test]
fn the_deepest_messages_fit_a_small_stack() {
    let test = || {
        let extension = |open: &str, close: &str, leaf: &str, levels: usize| {
            let config = format!("{}{leaf}{}", open.repeat(levels), close.repeat(levels));
            let rule = "'@type': type.googleapis.com/envoy.config.rbac.v3.Permission";
            resources(&[(Kind::Extension, &format!("name: x, typed_config: {{{rule}, {config}}}"))])
        };
        let shapes: [&dyn Fn(usize) -> String; 3] = [
            &|levels| extension("not_rule: {", "}", "any: true", levels),
            &|levels| extension("and_rules: {rules: {", "}}", "any: true", levels),
            &|levels| {
                resources(&[(
                    Kind::Runtime,
                    &format!("name: r, layer: {}1{}", "{a: ".repeat(levels), "}".repeat(levels)),
                )])
            },
        ];
        for shape in shapes {
            let deepest =
                (1..).take_while(|&levels| try_read(shape(levels)).is_ok()).last().unwrap();
            assert!((30..100).contains(&deepest), "{deepest}");
            assert_too_large(shape(deepest + 1), "nested");
            let document = read(shape(deepest));
            assert_eq!(read(to_yaml(&render(&document))).resources, document.resources);
            assert_eq!(
                Schema::builtin()
                    .diff(&read(shape(deepest - 1)).resources, &document.resources)
                    .changes
                    .len(),
                1
            );
        }
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(test).unwrap().join().unwrap();
}

#[test]
fn twenty_thousand_resources_that_share_an_anchor() {
    let mut file = "!ignore base: &base {connect_timeout: 1s, lb_policy: RANDOM}\nstatic_resources:\n  clusters:\n".to_owned();
    file.extend(
        (0..20_000).map(|n| format!("  - <<: *base\n    name: a-service-with-a-long-name-{n}\n")),
    );
    assert_eq!(read(file).resources.len(), 20_000);
}

#[test]
fn vhds_aliases_are_limited_in_size() {
    let host = format!("name: {}/v, domains: [{}]", "r".repeat(4000), "a, ".repeat(40_000));
    assert_too_large(resources(&[(Kind::VirtualHost, &host)]), "VHDS domains");
}
