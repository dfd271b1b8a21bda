//! Applies a request's names to a watch. The names count even if the nonce is stale.

use std::sync::Arc;

use chancery_proto::{Kind, canonical_name};

use super::state::Watch;
use crate::model::requires_full_state;
use crate::names::{Name, WILDCARD};
use crate::response::Caches;
use crate::subscription::Subscription;
use crate::wire::{DecodeError, Mode, NameList, Request};

fn canonical(list: NameList<'_>) -> Result<Vec<Name>, DecodeError> {
    let names = list.iter().filter(|name| *name != Ok(WILDCARD));
    names.map(|name| Ok(Name::from(canonical_name(name?)))).collect()
}

/// Returns whether the subscription changed.
pub fn subscribe(
    watch: &mut Watch,
    mode: Mode,
    request: &Request<'_>,
    caches: &Caches,
) -> Result<bool, DecodeError> {
    let changed = match mode {
        Mode::Delta if watch.last_request_id.is_some() => amend(watch, request, caches)?,
        _ => replace(watch, request, caches)?,
    };
    if changed {
        watch.retain_uncertain(|watch, name| watch.subscription.covers(name));
        if !watch.pending.is_empty() {
            watch.has_new_names = true;
            watch.sent_revision = 0;
        }
    }
    Ok(changed)
}

/// Virtual hosts are always a wildcard: Envoy starts with one, and does not repeat it once it has asked for a host by
/// name.
fn wildcard_if(watch: &Watch, requested: bool) -> bool {
    watch.kind == Kind::VirtualHost || (requested && requires_full_state(watch.kind))
}

fn replace(watch: &mut Watch, request: &Request<'_>, caches: &Caches) -> Result<bool, DecodeError> {
    watch.has_explicit_names |= request.names.count + request.unsubscribe.count > 0;
    let wildcard = wildcard_if(watch, request.names.has_wildcard || !watch.has_explicit_names);
    let id = Subscription::id_of(wildcard, request.names.sum);
    let earlier = watch.last_request_id.replace(id);
    if earlier == Some(id) {
        return Ok(false);
    }
    let next = match caches.subscriptions.get(id) {
        Some(known) => known,
        None => {
            let names = canonical(request.names)?.into_iter().collect();
            share(Subscription { wildcard, names }, caches)
        }
    };
    let old = std::mem::replace(&mut watch.subscription, next.clone());
    // After a first request, `resume` decides what is pending from the versions that the proxy reports.
    if earlier.is_some() {
        if !old.wildcard && (next.wildcard || old.names.is_empty()) {
            watch.pending.all = true;
        } else {
            let added = next.names.iter().filter(|name| !old.names.contains(name));
            watch.pending.names.extend(added.cloned());
        }
    }
    Ok(true)
}

fn amend(watch: &mut Watch, request: &Request<'_>, caches: &Caches) -> Result<bool, DecodeError> {
    if request.names.count + request.unsubscribe.count == 0 {
        return Ok(false);
    }
    let mut next = Subscription::clone(&watch.subscription);
    let stays = next.wildcard && !request.unsubscribe.has_wildcard;
    next.wildcard = wildcard_if(watch, stays || request.names.has_wildcard);
    watch.pending.all |= next.wildcard && request.names.has_wildcard;
    for name in canonical(request.unsubscribe)? {
        // Under a wildcard the client cannot know whether to keep the resource, so the name is answered.
        if next.names.remove(&name) && next.wildcard && watch.kind != Kind::VirtualHost {
            watch.pending.names.insert(name);
        }
    }
    for name in canonical(request.names)? {
        next.names.insert(name.clone());
        watch.pending.names.insert(name);
    }
    watch.subscription = share(next, caches);
    Ok(true)
}

fn share(subscription: Subscription, caches: &Caches) -> Arc<Subscription> {
    let id = subscription.id();
    caches
        .subscriptions
        .intern(id, || Subscription { names: subscription.names.shared(), ..subscription })
}
