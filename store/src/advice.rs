//! What an operator is told about a member whose data folder cannot be used.

pub fn removed(name: &str) -> String {
    format!(
        "member {name:?} was removed from the cluster, and its data folder is of no more use. To add it again, \
         start it with --join and another, empty --data-dir"
    )
}

pub fn replace(name: &str) -> String {
    format!(
        "replace the member: run `chancery member remove {}`, then start it with --join and another, empty --data-dir. \
         If a majority has lost its data, keep the folders that are left: `chancery backup --data-dir` reads one, and \
         `chancery restore` makes a cluster from that",
        name.escape_debug()
    )
}

pub fn wiped(name: &str) -> String {
    format!(
        "member {name:?} has run in this cluster before, but this data folder is empty or new. Having forgotten its \
         votes it cannot rejoin: point --data-dir at the folder that it last ran with, or {}",
        replace(name)
    )
}
