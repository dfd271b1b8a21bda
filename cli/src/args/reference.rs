//! Generates `docs/flags.md` from the command tree.

use clap::{Arg, ArgAction, Command};
use itertools::Itertools;

pub const REGENERATE: &str = "CHANCERY_BLESS=1 cargo test -p chancery flag_reference";

const TABLE_HEADER: &str =
    "| Argument or flag | Variable | Default | Meaning |\n|---|---|---|---|\n";
/// A flag is listed once, as a shared flag, if at least this many commands declare it alike.
const SHARED_BY: usize = 3;

/// A visible command, at any depth of the tree.
struct Section<'a> {
    /// As in `rollout status`.
    path: String,
    command: &'a Command,
}

/// One row of a table.
#[derive(PartialEq)]
struct Row {
    /// `--file`, or `None` for a positional argument.
    flag: Option<String>,
    heading: Option<String>,
    markdown: String,
}

pub fn markdown(tree: &Command) -> String {
    let sections = sections(tree, "");
    let shared = shared_rows(&sections);
    let mut page = format!(
        "# Flag reference\n\n\
         Every command of `chancery`, with its arguments and flags. [cli.md](cli.md) and [serve.md](serve.md) explain\n\
         how to use them. This page is generated: `{REGENERATE}`.\n\n\
         A flag wins over its environment variable, and an empty variable counts as unset. `<COMMAND>` in a variable's\n\
         name stands for the command in capitals: `--wait` of `endpoints set` is `CHANCERY_ENDPOINTS_SET_WAIT`.\n\n\
         | Command | Meaning |\n|---|---|\n"
    );
    for command in visible_subcommands(tree) {
        let name = command.get_name();
        page += &format!("| [`{name}`](#{name}) | {} |\n", escape(&about(command)));
    }
    page += "\n## Shared flags\n\nEach command below says which of these it takes.\n\n";
    page += TABLE_HEADER;
    page.extend(shared.iter().map(|row| row.markdown.as_str()));
    page.extend(sections.iter().map(|section| section.markdown(&shared)));
    page
}

fn visible_subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|command| !command.is_hide_set())
}

fn sections<'a>(parent: &'a Command, parent_path: &str) -> Vec<Section<'a>> {
    let mut all = Vec::new();
    for command in visible_subcommands(parent) {
        let path = format!("{parent_path} {}", command.get_name()).trim().to_owned();
        let nested = sections(command, &path);
        all.push(Section { path, command });
        all.extend(nested);
    }
    all
}

/// Of flags that have one name and different meanings, only the most common is shared.
fn shared_rows(sections: &[Section<'_>]) -> Vec<Row> {
    let all_rows = || sections.iter().flat_map(|section| section.rows(true));
    let flags: Vec<Row> = all_rows().filter(|row| row.flag.is_some()).collect();
    let uses = |row: &Row| flags.iter().filter(|other| *other == row).count();
    let mut shared: Vec<Row> = all_rows().filter(|row| uses(row) >= SHARED_BY).collect();
    shared.sort_by_cached_key(|row| (row.flag.clone(), std::cmp::Reverse(uses(row))));
    shared.dedup_by(|later, first| later.flag == first.flag);
    shared
}

impl Section<'_> {
    fn arguments(&self) -> impl Iterator<Item = &Arg> {
        self.command.get_arguments().filter(|arg| !arg.is_hide_set())
    }

    /// With `generic`, a variable has `<COMMAND>` in place of this command's name.
    fn rows(&self, generic: bool) -> impl Iterator<Item = Row> {
        let prefix = format!("CHANCERY_{}_", self.path.to_uppercase().replace([' ', '-'], "_"));
        self.arguments().map(move |arg| {
            let mut variable = arg.get_env().unwrap_or_default().to_string_lossy().into_owned();
            let suffix = arg.get_long().unwrap_or_default().to_uppercase().replace('-', "_");
            if generic && variable == format!("{prefix}{suffix}") {
                variable = format!("CHANCERY_<COMMAND>_{suffix}");
            }
            row(arg, &variable)
        })
    }

    fn markdown(&self, shared: &[Row]) -> String {
        let level = if self.path.contains(' ') { "###" } else { "##" };
        let mut text = format!("\n{level} {}\n\n{}.\n", self.path, about(self.command));
        let (mut own, mut shared_flags) = (Vec::new(), Vec::new());
        for (row, generic) in self.rows(false).zip(self.rows(true)) {
            match &row.flag {
                Some(flag) if shared.contains(&generic) => shared_flags.push(code(flag)),
                _ => own.push(row),
            }
        }
        if self.command.has_subcommands() && self.arguments().next().is_some() {
            text += "\nThese flags also apply to each of its subcommands.\n";
        }
        for group in own.chunk_by(|a, b| a.heading == b.heading) {
            text.extend(group[0].heading.iter().map(|heading| format!("\n### {heading}\n")));
            text += &format!("\n{TABLE_HEADER}");
            text.extend(group.iter().map(|row| row.markdown.as_str()));
        }
        if !shared_flags.is_empty() {
            text += &format!("\n[Shared flags](#shared-flags): {}.\n", shared_flags.join(", "));
        }
        text
    }
}

fn row(arg: &Arg, variable: &str) -> Row {
    let help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    // A default that depends on other things is described at the end of the help text.
    let described = help.strip_suffix(']').and_then(|text| text.split_once(" [default: "));
    let mut defaults = arg.get_default_values().iter().map(|value| value.to_string_lossy());
    let (help, default) = match described {
        Some((help, default)) => (help, default.to_owned()),
        None if arg.is_required_set() => (help.as_str(), "required".to_owned()),
        None => (help.as_str(), code(&defaults.join(","))),
    };
    let mut meaning = vec![help.to_owned()];
    if arg.get_action().takes_values() {
        let choices = arg.get_value_parser().possible_values().into_iter().flatten();
        let choices = choices.map(|value| code(value.get_name())).join(", ");
        meaning.extend((!choices.is_empty()).then(|| format!("One of {choices}")));
    }
    if matches!(arg.get_action(), ArgAction::Append) {
        meaning.push("May be repeated".to_owned());
    }
    let cells = [code(&syntax(arg)), code(variable), default, meaning.join(". ")];
    Row {
        flag: arg.get_long().map(|long| format!("--{long}")),
        heading: arg.get_help_heading().map(str::to_owned),
        markdown: format!("| {} |\n", cells.map(|cell| escape(&cell)).join(" | ")),
    }
}

/// As in `-f, --file FILE`.
fn syntax(arg: &Arg) -> String {
    let is_optional = arg.get_num_args().is_some_and(|range| range.min_values() == 0);
    let value = arg.get_value_names().and_then(<[_]>::first);
    let value = value.filter(|_| arg.get_action().takes_values());
    let words = [
        arg.get_short().map(|short| format!("-{short},")),
        arg.get_long().map(|long| format!("--{long}")),
        value.map(|name| if is_optional { format!("[{name}]") } else { name.to_string() }),
    ];
    words.into_iter().flatten().join(" ")
}

fn about(command: &Command) -> String {
    command.get_about().map(ToString::to_string).unwrap_or_default()
}

fn code(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("`{text}`") }
}

fn escape(cell: &str) -> String {
    cell.replace('|', "\\|")
}
