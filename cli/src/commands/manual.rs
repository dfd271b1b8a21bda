//! `completions` and `man`, both made from the command tree.

use std::io;
use std::path::PathBuf;

use clap_complete::Shell;

use crate::failure::{Exit, Failure, Outcome, cannot};
use crate::term;

#[derive(clap::Args)]
pub struct Completions {
    /// The shell that is to load them
    shell: Shell,
}

#[derive(clap::Args)]
pub struct Man {
    /// Write a page for each command into this folder, instead of printing one page with them all
    #[arg(long, value_name = "DIR")]
    out_dir: Option<PathBuf>,
}

/// The tree without its hidden commands, which the generators would list.
fn public_tree(all: &clap::Command) -> clap::Command {
    let root = clap::Command::new("chancery")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .after_help(all.get_after_help().cloned().unwrap_or_default());
    root.subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}

impl Completions {
    pub fn run(self, tree: &clap::Command) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut public_tree(tree), "chancery", &mut script);
        term::print(&String::from_utf8_lossy(&script))?;
        Ok(Exit::Done)
    }
}

impl Man {
    pub fn run(self, tree: &clap::Command) -> Outcome {
        let mut tree = public_tree(tree).disable_help_subcommand(true);
        tree.build();
        if let Some(folder) = &self.out_dir {
            std::fs::create_dir_all(folder).map_err(cannot("write to", folder))?;
            clap_mangen::generate_to(tree, folder).map_err(cannot("write to", folder))?;
        } else {
            let page = one_page(&tree).map_err(|error| Failure::io("cannot make the page", error));
            term::print(&page?)?;
        }
        Ok(Exit::Done)
    }
}

fn one_page(tree: &clap::Command) -> io::Result<String> {
    let (root, mut page) = (clap_mangen::Man::new(tree.clone()), Vec::new());
    root.render_title(&mut page)?;
    root.render_name_section(&mut page)?;
    root.render_synopsis_section(&mut page)?;
    root.render_description_section(&mut page)?;
    let mut page = String::from_utf8_lossy(&page).into_owned() + ".SH COMMANDS\n";
    tree.get_subcommands().try_for_each(|command| add_section(command, &mut page))?;
    let mut notes = Vec::new();
    root.render_extra_section(&mut notes)?;
    Ok(page + &String::from_utf8_lossy(&notes).replace(".SH EXTRA", ".SH NOTES"))
}

/// Adds a subsection for the command, or for each of those below it.
fn add_section(command: &clap::Command, page: &mut String) -> io::Result<()> {
    if command.has_subcommands() {
        return command.get_subcommands().try_for_each(|command| add_section(command, page));
    }
    let (man, mut text) = (clap_mangen::Man::new(command.clone()), Vec::new());
    man.render_synopsis_section(&mut text)?;
    man.render_description_section(&mut text)?;
    man.render_options_section(&mut text)?;
    *page += &format!(".SS \"{}\"\n", command.get_bin_name().unwrap_or_default());
    for line in String::from_utf8_lossy(&text).lines() {
        *page += if line.starts_with(".SH") { ".PP" } else { line };
        page.push('\n');
    }
    Ok(())
}
