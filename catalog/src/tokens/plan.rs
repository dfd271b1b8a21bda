//! Creating and revoking a token, as pure functions of a view.

use std::sync::Arc;

use bytes::Bytes;
use chancery_store::{Op, Put, Txn, View};

use super::grant::Grant;
use crate::model::layout::{self, TOKENS_GROUP};
use crate::model::token::Token;
use crate::model::{Caller, Error, Outcome, Subject};
use crate::transaction::{Plan, if_unchanged};

const MAX_TOKENS: usize = 10_000;
/// An expired token is listed for this long, so that its holder is told why it fails.
const KEEP_EXPIRED_MS: u64 = 7 * 24 * 3600 * 1000;

pub fn create(
    view: &Arc<View>,
    grant: Grant,
    sha256: String,
    force: bool,
    caller: &Caller,
    now: u64,
) -> Result<Plan, Error> {
    let Grant { name, role, prefixes, namespaces, ttl } = grant;
    let (gone, kept): (Vec<_>, Vec<_>) = Token::all(view).into_iter().partition(|it| {
        it.is_expired(if it.name == name { now } else { now.saturating_sub(KEEP_EXPIRED_MS) })
    });
    if let Some(taken) = kept.iter().find(|it| it.name == name || it.sha256 == sha256) {
        return Err(Error::Exists(Subject::Token(taken.name.clone())));
    }
    if kept.len() >= MAX_TOKENS {
        return Err(Error::Quota(format!("there can be {MAX_TOKENS} tokens; revoke some")));
    }
    let token = Token {
        name,
        role,
        prefixes,
        namespaces,
        created_ms: now,
        created_by: caller.name().map(str::to_owned),
        expires_ms: ttl
            .map(|ttl| now.saturating_add(ttl.as_millis().try_into().unwrap_or(u64::MAX))),
        sha256,
        revision: 0,
    };
    if *caller == Caller::Anonymous && !token.manages_tokens(now) && !force {
        let why = "makes the API ask for tokens with no admin token to make others (create that one first)";
        return Err(Error::Guard(vec![why.to_owned()]));
    }
    let meta = serde_json::to_vec(&token).map_err(|error| Error::Internal(error.to_string()))?;
    let put = Put {
        group: TOKENS_GROUP.to_owned(),
        name: token.sha256,
        body: Bytes::new(),
        meta: meta.into(),
    };
    Ok(plan(view, edit(vec![put], &gone), now))
}

pub fn revoke(view: &Arc<View>, name: String, force: bool, now: u64) -> Result<Plan, Error> {
    let (gone, kept): (Vec<_>, Vec<_>) =
        Token::all(view).into_iter().partition(|it| it.name == name);
    if gone.is_empty() {
        return Err(Error::NotFound(Subject::Token(name)));
    }
    let manage = |tokens: &[Token]| tokens.iter().any(|it| it.manages_tokens(now));
    if manage(&gone) && !manage(&kept) && !force {
        let why =
            "revokes the last admin token, after which only --root-token-file can make another";
        return Err(Error::Guard(vec![why.to_owned()]));
    }
    Ok(plan(view, edit(Vec::new(), &gone), now))
}

pub fn edit(puts: Vec<Put>, gone: &[Token]) -> Op {
    let removes = gone.iter().map(|it| (TOKENS_GROUP.to_owned(), it.sha256.clone())).collect();
    Op::Edit { key: layout::tokens_key(), puts, removes, meta: None, version: None }
}

fn plan(view: &View, edit: Op, time_ms: u64) -> Plan {
    let conditions = vec![if_unchanged(view, layout::tokens_key())];
    Plan {
        txn: Txn { conditions, ops: vec![edit], time_ms, ..Txn::default() },
        outcome: Outcome { changed: true, ..Outcome::default() },
    }
}
