//! Tables, and the forms that values take in them.

use chancery_proto::Kind;
use itertools::Itertools;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::json::text;
use crate::term::{self, Colour, Page};

/// The cell for a value that may be absent.
pub fn optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Enough of a content hash to tell versions apart by eye.
pub fn short_hash(hash: &str) -> String {
    hash.chars().take(12).collect()
}

/// Cuts an RFC 3339 time to the second.
pub fn time(rfc3339: &str) -> String {
    match humantime::parse_rfc3339(rfc3339) {
        Ok(time) => humantime::format_rfc3339_seconds(time).to_string(),
        Err(_) => rfc3339.to_owned(),
    }
}

/// Adds aligned columns to the page. An empty cell shows as `-`, so that `awk` counts columns correctly.
pub fn table<const N: usize>(
    page: &mut Page,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) {
    let shown = |cell: String| if cell.is_empty() { "-".to_owned() } else { term::escape(&cell) };
    let mut rows: Vec<_> = rows.into_iter().map(|row| row.map(shown)).collect();
    rows.insert(0, header.map(str::to_owned));
    let widths: [usize; N] =
        std::array::from_fn(|i| rows.iter().map(|row| row[i].width()).max().unwrap_or(0));
    for (index, row) in rows.iter().enumerate() {
        for (column, cell) in row.iter().enumerate() {
            let colour = match header[column] {
                _ if index == 0 => Some(Colour::Bold),
                "STATE" | "ROLE" | "DISK" => state_colour(cell),
                _ => None,
            };
            page.span(cell, colour);
            if column + 1 < N {
                page.span(&" ".repeat(widths[column] - cell.width() + 2), None);
            }
        }
        page.line("");
    }
}

/// A [`table`] whose rows give each cell with its column's name. Without rows it adds nothing.
pub fn labelled_table<const N: usize>(page: &mut Page, rows: Vec<[(&str, String); N]>) {
    let Some(first) = rows.first() else { return };
    let header = first.each_ref().map(|(name, _)| *name);
    table(page, header, rows.into_iter().map(|row| row.map(|(_, cell)| cell)));
}

fn state_colour(state: &str) -> Option<Colour> {
    match state {
        "synced" | "leader" | "passed" | "completed" => Some(Colour::Green),
        "pending" | "waiting" | "expiring" => Some(Colour::Yellow),
        "rejected" | "failed" | "reverted" | "unreachable" | "full" | "expired" => {
            Some(Colour::Red)
        }
        _ => None,
    }
}

/// Adds a row for each Envoy resource.
pub fn resource_table(page: &mut Page, resources: &[Value]) {
    let row = |resource: &Value| {
        // A resource with a TTL is wrapped.
        let resource = resource.get("resource").unwrap_or(resource);
        let url = text(&resource["@type"]);
        let kind = Kind::from_type_url(&url).map_or(url, |kind| kind.label().to_owned());
        [kind, text(resource.get("cluster_name").unwrap_or(&resource["name"]))]
    };
    table(page, ["TYPE", "NAME"], resources.iter().map(row).sorted());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_after_escaping() {
        let mut page = Page::new();
        let rows = [["a\nb", ""], ["é", "x y"], ["東京", "z"]];
        table(&mut page, ["ID", "NOTE"], rows.map(|row| row.map(str::to_owned)));
        assert_eq!(page.text(), "ID    NOTE\na\\nb  -\né     x y\n東京  z\n");
    }
}
