//! Applies a request's names to a channel. Names count whatever the nonce says.

use std::sync::Arc;

use chancery_proto::{Kind, canonical_name};

use super::state::Channel;
use crate::model::is_listed_whole;
use crate::names::{Name, WILDCARD};
use crate::response::Shared;
use crate::subscription::Subscription;
use crate::wire::methods::Mode;
use crate::wire::{Malformed, NameList, Request};

fn canonical(list: NameList<'_>) -> Result<Vec<Name>, Malformed> {
    let names = list.iter().filter(|name| *name != Ok(WILDCARD));
    names.map(|name| Ok(Name::from(canonical_name(name?)))).collect()
}

/// Returns whether the subscription changed.
pub fn subscribe(
    channel: &mut Channel,
    mode: Mode,
    request: &Request<'_>,
    shared: &Shared,
) -> Result<bool, Malformed> {
    let changed = match mode {
        Mode::Delta if channel.requested.is_some() => amend(channel, request, shared)?,
        _ => replace(channel, request, shared)?,
    };
    if changed {
        channel.forget_doubts(|channel, name| channel.subscription.covers(name));
        if !channel.owed.is_empty() {
            channel.asked = true;
            channel.reached = 0;
        }
    }
    Ok(changed)
}

/// Envoy takes its first virtual hosts by wildcard, and does not repeat that once it has asked for one by name.
fn wildcard_if(channel: &Channel, asked: bool) -> bool {
    channel.kind == Kind::VirtualHost || (asked && is_listed_whole(channel.kind))
}

fn replace(
    channel: &mut Channel,
    request: &Request<'_>,
    shared: &Shared,
) -> Result<bool, Malformed> {
    channel.explicit |= request.names.count + request.unsubscribe.count > 0;
    let wildcard = wildcard_if(channel, request.names.has_wildcard || !channel.explicit);
    let id = Subscription::id_of(wildcard, request.names.sum);
    let earlier = channel.requested.replace(id);
    if earlier == Some(id) {
        return Ok(false);
    }
    let next = match shared.subscriptions.get(id) {
        Some(known) => known,
        None => share(
            Subscription { wildcard, names: canonical(request.names)?.into_iter().collect() },
            shared,
        ),
    };
    let old = std::mem::replace(&mut channel.subscription, next.clone());
    // What a first request is owed depends on what the proxy claims to hold.
    if earlier.is_some() {
        if !old.wildcard && (next.wildcard || old.names.is_empty()) {
            channel.owed.everything = true;
        } else {
            channel
                .owed
                .names
                .extend(next.names.iter().filter(|name| !old.names.contains(name)).cloned());
        }
    }
    Ok(true)
}

fn amend(channel: &mut Channel, request: &Request<'_>, shared: &Shared) -> Result<bool, Malformed> {
    if request.names.count + request.unsubscribe.count == 0 {
        return Ok(false);
    }
    let mut next = Subscription::clone(&channel.subscription);
    let stays = next.wildcard && !request.unsubscribe.has_wildcard;
    next.wildcard = wildcard_if(channel, stays || request.names.has_wildcard);
    channel.owed.everything |= next.wildcard && request.names.has_wildcard;
    for name in canonical(request.unsubscribe)? {
        // Under a wildcard the client cannot know whether to keep the resource, so it is told.
        if next.names.remove(&name) && next.wildcard && channel.kind != Kind::VirtualHost {
            channel.owed.names.insert(name);
        }
    }
    for name in canonical(request.names)? {
        next.names.insert(name.clone());
        channel.owed.names.insert(name);
    }
    channel.subscription = share(next, shared);
    Ok(true)
}

fn share(subscription: Subscription, shared: &Shared) -> Arc<Subscription> {
    shared.subscriptions.intern(subscription.id(), || subscription)
}
