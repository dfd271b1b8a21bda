//! Where the other members are, and what they last said of themselves.
//!
//! The log cannot be the only source of addresses: recording a new one takes a quorum, which may need that very member.
//! So every call states its sender's address, and `--initial-cluster` is used too.

use std::collections::HashMap;

use crate::format::MemberInfo;

pub struct AddressBook {
    /// From `--initial-cluster`.
    configured: Vec<MemberInfo>,
    /// The members in the log, and those that have called since it last changed.
    entries: HashMap<u64, Entry>,
}

#[derive(Default)]
struct Entry {
    logged: Option<String>,
    reported: Option<String>,
    /// Which of the candidate addresses is in use.
    candidate: usize,
    disk_full: bool,
    newest_version: Option<u32>,
    /// The id of the process that was accepted as this member.
    process: Option<u64>,
}

impl AddressBook {
    pub fn new(configured: Vec<MemberInfo>) -> AddressBook {
        AddressBook { configured, entries: HashMap::new() }
    }

    pub fn address<'a>(&'a self, member: &'a MemberInfo) -> &'a str {
        let entry = self.entries.get(&member.id);
        let is_same =
            |founder: &&MemberInfo| founder.id == member.id && founder.name == member.name;
        let configured = self.configured.iter().find(is_same);
        let logged = entry.and_then(|entry| entry.logged.as_ref()).unwrap_or(&member.addr);
        let reported = entry.and_then(|entry| entry.reported.as_ref());
        let candidates =
            [reported, configured.map(|founder| &founder.addr), Some(logged)].into_iter().flatten();
        let candidate = entry.map_or(0, |entry| entry.candidate) % candidates.clone().count();
        candidates.into_iter().nth(candidate).unwrap_or(logged)
    }

    /// The member was not at that address. The next call tries another, if there is one.
    pub fn try_next_address(&mut self, member: &MemberInfo, addr: &str) {
        if self.address(member) == addr
            && let Some(entry) = self.entries.get_mut(&member.id)
        {
            entry.candidate = entry.candidate.wrapping_add(1);
        }
    }

    pub fn note_address(&mut self, id: u64, addr: &str) {
        let entry = self.entries.entry(id).or_default();
        if entry.reported.as_deref() != Some(addr) {
            entry.reported = Some(addr.into());
        }
        entry.candidate = 0;
    }

    /// Whether a caller may be another process than the one that was accepted as the member.
    pub fn may_be_new_process(&self, member: &MemberInfo, process: u64, addr: &str) -> bool {
        match self.entries.get(&member.id).and_then(|entry| entry.process) {
            Some(known) => known != process,
            None => self.address(member) != addr,
        }
    }

    pub fn note_process(&mut self, id: u64, process: u64) {
        self.entries.entry(id).or_default().process = Some(process);
    }

    /// The address that the member last called from.
    pub fn reported_address(&self, id: u64) -> Option<&str> {
        self.entries.get(&id)?.reported.as_deref()
    }

    /// Takes the log's members. An address that has just changed there takes precedence over any other.
    pub fn update(&mut self, members: &[MemberInfo]) {
        let mut earlier = std::mem::take(&mut self.entries);
        for member in members {
            let mut entry = earlier.remove(&member.id).unwrap_or_default();
            if entry.logged.replace(member.addr.clone()).is_some_and(|old| old != member.addr) {
                (entry.reported, entry.candidate) = (Some(member.addr.clone()), 0);
            }
            self.entries.insert(member.id, entry);
        }
    }

    pub fn note_disk(&mut self, id: u64, is_full: bool) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.disk_full = is_full;
        }
    }

    pub fn note_version(&mut self, id: u64, newest: u32) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.newest_version = Some(newest.max(1));
        }
    }

    /// The newest cluster version that the member can apply, if it has been heard since this process started.
    pub fn newest_version(&self, id: u64) -> Option<u32> {
        self.entries.get(&id)?.newest_version
    }

    pub fn any_full_disk(&self) -> bool {
        self.entries.values().any(|entry| entry.disk_full)
    }

    pub fn has_full_disk(&self, id: u64) -> bool {
        self.entries.get(&id).is_some_and(|entry| entry.disk_full)
    }
}
