//! Carrying sled over a clean stop.

use std::{panic::AssertUnwindSafe, sync::Arc};

use prost::Message;

use super::{Ledger, ROOT, Tables};
use crate::{
    BodyHash, OpenError,
    disk::{
        Disk, archive::Archive, cache::Cache, if_present, list, log::Log, sync, write_atomically,
    },
    format as pb,
    state::{Loader, RowId},
};

/// Present only while the member is stopped, and only if it stopped cleanly. Names the folder, and sums its rows up.
const CLEAN: &str = "clean-stop";

impl Tables {
    /// What a clean stop left, if there was one. Deletes all else. The checkpoint is read only if it is needed.
    pub fn reopen(
        disk: &Arc<Disk>,
        log: &Arc<Log>,
        archive: impl Fn() -> Result<Option<Archive>, OpenError>,
    ) -> Result<Option<Tables>, OpenError> {
        let marker = disk.path.join(CLEAN);
        let vouched = if_present(std::fs::read(&marker), &marker)?;
        if vouched.is_some() {
            std::fs::remove_file(&marker).map_err(OpenError::io(&marker))?;
            sync(&disk.path)?;
        }
        let vouched = String::from_utf8_lossy(&vouched.unwrap_or_default()).into_owned();
        let mut found = None;
        for name in list(&disk.path.join(ROOT))? {
            let path = disk.path.join(ROOT).join(&name);
            if vouched.starts_with(&format!("{name} key={} ", disk.keys.current()))
                && !disk.space.is_full()
            {
                let mut tables = Tables::new(disk.clone(), log.clone(), None);
                tables.cache = Cache::new(disk.clone(), path.clone());
                tables.latest.get_mut().archive = archive()?.map(Arc::new);
                match std::panic::catch_unwind(AssertUnwindSafe(|| tables.load(&vouched))) {
                    Ok(Ok(())) => {
                        found = Some(tables);
                        continue;
                    }
                    Ok(Err(_)) | Err(_) => {
                        tracing::warn!(
                            ?path,
                            "rebuilding a damaged state from the checkpoint and the log"
                        )
                    }
                }
                tables.close();
            }
            std::fs::remove_dir_all(&path)
                .or_else(|_| std::fs::remove_file(&path))
                .map_err(OpenError::io(&path))?;
        }
        Ok(found)
    }

    fn load(&mut self, vouched: &str) -> Result<(), OpenError> {
        let corrupt = |detail| OpenError::corrupt(&self.cache.path(), detail);
        let (mut loader, mut stored) = (Loader::default(), std::collections::HashSet::new());
        self.cache.open()?;
        for pair in self.cache.with(|db| Ok(db.iter()))? {
            let (key, value) = pair.map_err(|error| self.cache.error(error))?;
            match key.strip_prefix(&RowId::BODIES) {
                Some(hash) => stored.extend(BodyHash::parse(hash)),
                None => {
                    let row =
                        pb::Row::decode(&*value).map_err(|error| corrupt(error.to_string()))?;
                    loader.add(row).map_err(corrupt)?;
                }
            }
        }
        let archive = self.latest.get_mut().archive.clone();
        for hash in loader.wanted() {
            let archived = archive.as_ref().and_then(|archive| archive.body(&hash));
            loader.offer(hash, &archived.unwrap_or_else(|| self.stored_body(&hash))?);
        }
        let state = Arc::new(loader.finish().map_err(corrupt)?);
        let is_there =
            |hash| stored.contains(&hash) || archive.as_ref().is_some_and(|it| it.has(&hash));
        let is_whole = state.body_sizes().all(|(hash, _)| is_there(hash));
        self.latest.get_mut().state = state;
        if !is_whole || self.voucher() != vouched {
            return Err(corrupt("it is not what the last stop left".into()));
        }
        *self.ledger.get_mut() = Ledger { doubtful: stored.clone(), stored, backlog: None };
        Ok(())
    }

    /// Closes sled so that the next start can use it, unless it is too far behind for that.
    pub fn close_cleanly(&self) -> Result<(), OpenError> {
        if !self.flush() {
            return Ok(());
        }
        self.cache.close_durably()?;
        write_atomically(&self.disk.path.join(CLEAN), self.voucher().as_bytes())
    }

    /// sled drops what it finds damaged without a word. That would show in the count or the size of the rows.
    fn voucher(&self) -> String {
        let path = self.cache.path();
        let (name, state) = (path.file_name().unwrap_or_default().to_string_lossy(), self.state());
        let applied = state.applied_index().map_or(0, |index| index + 1);
        let (rows, bytes) = (state.row_ids().count(), state.usage.total());
        format!(
            "{name} key={} applied={applied} rows={rows} bytes={bytes}\n",
            self.disk.keys.current()
        )
    }
}
