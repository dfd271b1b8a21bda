//! Checks that every relative link in the repository's Markdown files leads to a file, and to a heading if it names one.

use std::fs;
use std::path::{Path, PathBuf};

fn markdown_files(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_string_lossy();
        if name.starts_with('.') || name == "target" || name == "node_modules" {
            continue;
        }
        if path.is_dir() {
            found.extend(markdown_files(&path));
        } else if name.ends_with(".md") {
            found.push(path);
        }
    }
    found
}

/// A page without its code blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|&c| c.is_alphanumeric() || c == '-' || c == '_').collect()
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    let has_heading =
        || prose(&target).lines().any(|line| line.starts_with('#') && anchor(line) == fragment);
    target.exists() && (fragment.is_empty() || has_heading())
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

#[test]
fn every_relative_link_resolves() {
    let mut links = Vec::new();
    for page in markdown_files(repository()) {
        for rest in prose(&page).split("](").skip(1) {
            links.extend(rest.split_once(')').map(|(link, _)| (page.clone(), link.to_owned())));
        }
    }
    assert!(links.len() > 100);
    links.retain(|(page, link)| !link.contains("://") && !resolves(page, link));
    assert!(links.is_empty(), "broken links: {links:#?}");
}

#[test]
fn a_missing_file_or_heading_does_not_resolve() {
    let page = repository().join("docs/cli.md");
    assert!(resolves(&page, "rest.md#is-it-live") && resolves(&page, "#proxies-cluster"));
    assert!(!resolves(&page, "absent.md") && !resolves(&page, "rest.md#absent"));
}
