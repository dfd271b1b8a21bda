//! Creating and revoking a token, as pure functions of a view.

use bytes::Bytes;
use chancery_store::{Op, Put, View};

use super::grant::Grant;
use crate::model::layout::{self, TOKENS_GROUP};
use crate::model::token::Token;
use crate::model::{Caller, Error, Subject};
use crate::transaction::{Plan, if_unchanged};

const MAX_TOKENS: usize = 10_000;
/// An expired token is listed for this long, so that its holder is told why it fails.
const KEEP_EXPIRED_MS: u64 = 7 * 24 * 3600 * 1000;

pub fn create(
    view: &View,
    grant: Grant,
    sha256: String,
    force: bool,
    caller: &Caller,
    now: u64,
) -> Result<Plan, Error> {
    let Grant { name, role, prefixes, namespaces, ttl } = grant;
    let (gone, kept): (Vec<_>, Vec<_>) = Token::all(view).into_iter().partition(|token| {
        token.is_expired(if token.name == name { now } else { now.saturating_sub(KEEP_EXPIRED_MS) })
    });
    if let Some(taken) = kept.iter().find(|token| token.name == name || token.sha256 == sha256) {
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
    let (group, meta) = (TOKENS_GROUP.to_owned(), serde_json::to_vec(&token)?.into());
    let put = Put { group, name: token.sha256, body: Bytes::new(), meta };
    Ok(plan(view, edit(vec![put], &gone), now))
}

pub fn revoke(view: &View, name: &str, force: bool, now: u64) -> Result<Plan, Error> {
    let (gone, kept): (Vec<_>, Vec<_>) =
        Token::all(view).into_iter().partition(|token| token.name == name);
    if gone.is_empty() {
        return Err(Error::NotFound(Subject::Token(name.to_owned())));
    }
    let manage = |tokens: &[Token]| tokens.iter().any(|token| token.manages_tokens(now));
    if manage(&gone) && !manage(&kept) && !force {
        let why =
            "revokes the last admin token, after which only --root-token-file can make another";
        return Err(Error::Guard(vec![why.to_owned()]));
    }
    Ok(plan(view, edit(Vec::new(), &gone), now))
}

pub fn edit(puts: Vec<Put>, gone: &[Token]) -> Op {
    let removes =
        gone.iter().map(|token| (TOKENS_GROUP.to_owned(), token.sha256.clone())).collect();
    layout::edit_items(layout::tokens_key(), puts, removes)
}

fn plan(view: &View, edit: Op, time_ms: u64) -> Plan {
    Plan::new(vec![if_unchanged(view, layout::tokens_key())], Some(edit), time_ms, 0)
}
