//! Where the other members are, and what they last said of themselves.
//!
//! The log cannot be the only source of addresses: recording a new one takes a quorum, which may need that very member.
//! So every call says where its sender is, and this member's own settings count too.

use std::collections::HashMap;

use crate::format::Seat;

pub struct Book {
    /// From `--initial-cluster`.
    configured: Vec<Seat>,
    /// The members in the log, and those that have called since it last changed.
    pages: HashMap<u64, Page>,
}

#[derive(Default)]
struct Page {
    logged: Option<String>,
    heard: Option<String>,
    /// Which of the candidate addresses is in use.
    turn: usize,
    disk_full: bool,
    newest_version: Option<u32>,
    /// The process that is taken for the member.
    process: Option<u64>,
}

impl Book {
    pub fn new(configured: Vec<Seat>) -> Book {
        Book { configured, pages: HashMap::new() }
    }

    pub fn address<'a>(&'a self, seat: &'a Seat) -> &'a str {
        let page = self.pages.get(&seat.id);
        let configured =
            self.configured.iter().find(|it| (it.id, &it.name) == (seat.id, &seat.name));
        let logged = page.and_then(|page| page.logged.as_ref()).unwrap_or(&seat.addr);
        let heard = page.and_then(|page| page.heard.as_ref());
        let candidates = [heard, configured.map(|it| &it.addr), Some(logged)].into_iter().flatten();
        let turn = page.map_or(0, |page| page.turn) % candidates.clone().count();
        candidates.into_iter().nth(turn).unwrap_or(logged)
    }

    /// The member was not at that address. The next call tries another, if there is one.
    pub fn miss(&mut self, seat: &Seat, addr: &str) {
        if self.address(seat) == addr
            && let Some(page) = self.pages.get_mut(&seat.id)
        {
            page.turn = page.turn.wrapping_add(1);
        }
    }

    pub fn hear(&mut self, id: u64, addr: &str) {
        let page = self.pages.entry(id).or_default();
        if page.heard.as_deref() != Some(addr) {
            page.heard = Some(addr.into());
        }
        page.turn = 0;
    }

    /// Whether a caller may be another process than the one that was taken for the member.
    pub fn is_in_doubt(&self, seat: &Seat, process: u64, addr: &str) -> bool {
        match self.pages.get(&seat.id).and_then(|page| page.process) {
            Some(known) => known != process,
            None => self.address(seat) != addr,
        }
    }

    pub fn note_process(&mut self, id: u64, process: u64) {
        self.pages.entry(id).or_default().process = Some(process);
    }

    pub fn heard(&self, id: u64) -> Option<&str> {
        self.pages.get(&id)?.heard.as_deref()
    }

    /// Takes the log's members. An address that has just changed there is later than any other.
    pub fn update(&mut self, seats: &[Seat]) {
        let mut earlier = std::mem::take(&mut self.pages);
        for seat in seats {
            let mut page = earlier.remove(&seat.id).unwrap_or_default();
            if page.logged.replace(seat.addr.clone()).is_some_and(|old| old != seat.addr) {
                (page.heard, page.turn) = (Some(seat.addr.clone()), 0);
            }
            self.pages.insert(seat.id, page);
        }
    }

    pub fn note_disk(&mut self, id: u64, is_full: bool) {
        if let Some(page) = self.pages.get_mut(&id) {
            page.disk_full = is_full;
        }
    }

    pub fn note_version(&mut self, id: u64, newest: u32) {
        if let Some(page) = self.pages.get_mut(&id) {
            page.newest_version = Some(newest.max(1));
        }
    }

    /// The newest cluster version that the member can apply, if it has been heard since this process started.
    pub fn newest_version(&self, id: u64) -> Option<u32> {
        self.pages.get(&id)?.newest_version
    }

    pub fn knows_full_disk(&self) -> bool {
        self.pages.values().any(|page| page.disk_full)
    }

    pub fn has_full_disk(&self, id: u64) -> bool {
        self.pages.get(&id).is_some_and(|page| page.disk_full)
    }
}
