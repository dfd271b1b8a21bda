//! Tokens of the admin API. Only their hashes are stored.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chancery_store::{Item, Op, Put, Txn, Urgency, View};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::audit::{Action, Event};
use super::identity::{ROOT, is_protected};
use super::layout::{self, TOKENS_GROUP};
use super::plan::{Plan, as_read};
use super::{
    Caller, Catalog, Conditions, Consistency, Error, Outcome, Role, Scope, Subject, names,
};

const MAX_TOKENS: usize = 10_000;
const MAX_PREFIXES: usize = 64;
/// An expired token is listed for this long, so that its holder is told why it fails.
const KEEP_EXPIRED_MS: u64 = 7 * 24 * 3600 * 1000;
/// Lets scanners for leaked secrets recognise a token.
const SECRET_PREFIX: &str = "chancery_";

/// Its JSON is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
// A field that a later release adds may narrow what the token allows.
#[serde(deny_unknown_fields)]
pub struct Token {
    pub name: String,
    pub role: Role,
    pub prefixes: Scope,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    pub created_ms: u64,
    pub created_by: Option<String>,
    pub expires_ms: Option<u64>,
    #[serde(skip)]
    pub sha256: String,
    /// Of its creation, which no other token shares.
    #[serde(skip)]
    pub revision: u64,
}

/// What a new token is to allow.
#[derive(Clone, Debug, Serialize)]
pub struct Grant {
    pub name: String,
    pub role: Role,
    pub prefixes: Scope,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    pub ttl: Option<Duration>,
}

/// 256 bits from the operating system.
pub fn new_secret() -> Result<String, String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| format!("cannot get random bytes: {error}"))?;
    Ok(format!("{SECRET_PREFIX}{}", hex(&bytes)))
}

/// Secrets are random, so a slow hash would add nothing.
pub fn hash_secret(secret: &str) -> String {
    hex(&Sha256::digest(secret))
}

pub fn could_be_secret(text: &str) -> bool {
    text.strip_prefix(SECRET_PREFIX).is_some_and(is_256_bits)
}

fn is_256_bits(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Token {
    pub fn find(view: &View, sha256: &str) -> Option<Arc<Token>> {
        let item = view.records.get(&layout::tokens_key())?.item(TOKENS_GROUP, sha256)?;
        Token::stored(sha256, item).map(Arc::new)
    }

    pub fn is_expired(&self, now_ms: u64) -> bool {
        self.expires_ms.is_some_and(|expires_ms| expires_ms <= now_ms)
    }

    fn stored(sha256: &str, item: &Item) -> Option<Token> {
        let token = serde_json::from_slice(&item.meta).ok()?;
        Some(Token { sha256: sha256.to_owned(), revision: item.revision, ..token })
    }

    fn all(view: &View) -> Vec<Token> {
        let record = view.records.get(&layout::tokens_key());
        let items = record.into_iter().flat_map(|record| layout::items(record, TOKENS_GROUP));
        items.filter_map(|(sha256, item)| Token::stored(sha256, item)).collect()
    }

    fn manages_tokens(&self, now_ms: u64) -> bool {
        let is_limited = self.prefixes.is_limited() || !self.namespaces.is_empty();
        self.role == Role::Admin && !is_limited && !self.is_expired(now_ms)
    }
}

impl Grant {
    fn validate(&self) -> Result<(), Error> {
        let invalid = |field, message: &str| Err(Error::Invalid { field, message: message.into() });
        names::check_name("name", &self.name)?;
        self.prefixes.0.iter().try_for_each(|prefix| names::check_name("prefixes", prefix))?;
        if self.name == ROOT {
            invalid("name", "\"root\" is the identity of --root-token-file; choose another")
        } else if matches!(self.name.as_str(), "." | "..") {
            invalid("name", "could not be used in a path; choose another")
        } else if self.prefixes.0.len() > MAX_PREFIXES {
            invalid("prefixes", &format!("there can be at most {MAX_PREFIXES}"))
        } else if self.namespaces.len() > MAX_PREFIXES {
            invalid("namespaces", &format!("there can be at most {MAX_PREFIXES}"))
        } else if let Some(why) =
            self.namespaces.iter().find_map(|it| chancery_manifests::Role::sidecar(it).err())
        {
            invalid("namespaces", &why)
        } else if self.prefixes.0.iter().any(|prefix| prefix.ends_with('*')) {
            invalid("prefixes", "a prefix is no pattern; leave out the *")
        } else if self.ttl.is_some_and(|ttl| ttl.as_millis() == 0) {
            invalid("ttl", "must be more than none; leave it out for a token that does not expire")
        } else {
            Ok(())
        }
    }

    /// What the token allows, for the audit trail.
    fn describe(&self) -> String {
        let mut text = self.role.as_str().to_owned();
        if self.prefixes.is_limited() {
            text += &format!(" on {}", self.prefixes.0.join(", "));
        }
        if !self.namespaces.is_empty() {
            text += &format!(" in namespaces {}", self.namespaces.join(", "));
        }
        text + &self
            .ttl
            .map_or(String::new(), |ttl| format!(" for {}", humantime::format_duration(ttl)))
    }
}

impl Catalog {
    /// `given` tells that the client chose the secret, so that a repeat of the request has the same `sha256`. Unless
    /// forced, a cluster is not protected by a token that could make no other.
    pub async fn create_token(
        &self,
        grant: &Grant,
        (sha256, given): (&str, bool),
        force: bool,
        conditions: Conditions,
    ) -> Result<Outcome, Error> {
        grant.validate()?;
        if !is_256_bits(sha256) {
            let message = "must be 64 hexadecimal digits in lower case".to_owned();
            return Err(Error::Invalid { field: "sha256", message });
        }
        let subject = Subject::Token(grant.name.clone());
        let event = Event::new(Action::TokenCreate, &subject).saying(&grant.describe());
        let request = ("create", grant, given.then_some(sha256), force);
        let write = self.begin(subject, event, &conditions, request, &Bytes::new()).await?;
        let plan = |view| {
            let (grant, sha256, caller) =
                (grant.clone(), sha256.to_owned(), conditions.caller.clone());
            let now = self.now_ms();
            async move { self.render(move || create(&view, grant, sha256, force, &caller, now)).await? }
        };
        write.commit(plan).await
    }

    /// Unless forced, or asked by root, the last token that can make others stays.
    pub async fn revoke_token(
        &self,
        name: &str,
        force: bool,
        conditions: Conditions,
    ) -> Result<Outcome, Error> {
        names::check_name("name", name)?;
        let subject = Subject::Token(name.to_owned());
        let event = Event::new(Action::TokenRevoke, &subject);
        let write =
            self.begin(subject, event, &conditions, ("revoke", force), &Bytes::new()).await?;
        let force = force || conditions.caller == Caller::Root;
        let plan = |view| {
            let name = name.to_owned();
            let now = self.now_ms();
            async move { self.render(move || revoke(&view, name, force, now)).await? }
        };
        write.commit(plan).await
    }

    /// Sorted by name.
    pub async fn tokens(&self, consistency: Consistency) -> Result<Vec<Token>, Error> {
        let view = self.view(consistency).await?;
        let mut tokens = self.render(move || Token::all(&view)).await?;
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(tokens)
    }

    /// Makes every replica ask for a token from now on. Returns once that is committed.
    pub async fn protect(&self) {
        while !is_protected(&self.store.view()) {
            let event = Event::named(Action::Protect, None).note(&Caller::Root);
            let ops = vec![edit(Vec::new(), &[]), event];
            if self
                .store
                .write(Txn {
                    ops,
                    time_ms: self.now_ms(),
                    urgency: Urgency::Vital,
                    ..Txn::default()
                })
                .await
                .is_ok()
            {
                return;
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
}

fn create(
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

fn revoke(view: &Arc<View>, name: String, force: bool, now: u64) -> Result<Plan, Error> {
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

fn edit(puts: Vec<Put>, gone: &[Token]) -> Op {
    let removes = gone.iter().map(|it| (TOKENS_GROUP.to_owned(), it.sha256.clone())).collect();
    Op::Edit { key: layout::tokens_key(), puts, removes, meta: None, version: None }
}

fn plan(view: &View, edit: Op, time_ms: u64) -> Plan {
    let conditions = vec![as_read(view, layout::tokens_key())];
    Plan {
        txn: Txn { conditions, ops: vec![edit], time_ms, ..Txn::default() },
        outcome: Outcome { changed: true, ..Outcome::default() },
    }
}
