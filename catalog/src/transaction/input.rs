//! Parses a request's body, off the async threads unless it is small.

use std::sync::Arc;

use bytes::Bytes;
use chancery_proto::{Problems, Schema};
use chancery_store::View;
use parking_lot::Mutex;

use super::runner::Runner;
use super::schemas::SchemaId;
use super::workers::Lane;
use crate::model::Error;

/// Up to this size, hashing or parsing a body costs less than handing it to another thread.
pub const SMALL_BODY_BYTES: usize = 4096;

type Parser<T> = dyn Fn(&Schema, &[u8]) -> Result<T, Problems> + Send + Sync;

type Parsed<T> = Result<Arc<T>, Error>;

/// A request's body. It is parsed once, and again only if the descriptor sets change under the write.
pub struct Input<T> {
    body: Bytes,
    lane: Lane,
    parser: Arc<Parser<T>>,
    last: Mutex<Option<(SchemaId, Parsed<T>)>>,
}

impl<T: Send + Sync + 'static> Input<T> {
    pub fn new(
        body: Bytes,
        lane: Lane,
        parser: impl Fn(&Schema, &[u8]) -> Result<T, Problems> + Send + Sync + 'static,
    ) -> Input<T> {
        Input { body, lane, parser: Arc::new(parser), last: Mutex::new(None) }
    }

    pub async fn parsed(&self, runner: &Runner, view: &Arc<View>) -> Parsed<T> {
        let id = SchemaId::of(view);
        if let Some((parsed_with, parsed)) = &*self.last.lock()
            && *parsed_with == id
        {
            return parsed.clone();
        }
        // Without a YAML alias, a small body is little work.
        let quick = matches!(self.lane, Lane::Endpoints)
            && self.body.len() <= SMALL_BODY_BYTES
            && !self.body.contains(&b'*');
        let parsed = match quick.then(|| runner.schemas.get_if_built(view)).flatten() {
            Some(schema) => (self.parser)(&schema, &self.body),
            None => {
                let (schemas, view) = (runner.schemas.clone(), view.clone());
                let (parser, body) = (self.parser.clone(), self.body.clone());
                runner.workers.run(self.lane, move || parser(&schemas.get(&view), &body)).await?
            }
        };
        let parsed = parsed.map(Arc::new).map_err(Error::from);
        *self.last.lock() = Some((id, parsed.clone()));
        parsed
    }
}
