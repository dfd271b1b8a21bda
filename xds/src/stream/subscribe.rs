//! Applies a request's names to a channel. Names count whatever the nonce says.

use std::sync::Arc;

use chancery_proto::{Kind, canonical_name};

use super::watch::Channel;
use crate::cache::Shared;
use crate::model::is_listed_whole;
use crate::names::Name;
use crate::subscription::{Subscription, WILDCARD};
use crate::wire::{Malformed, Mode, NameList, Request};

fn canonical(list: NameList<'_>) -> Result<Vec<Name>, Malformed> {
    let names = list.iter().filter(|name| *name != Ok(WILDCARD));
    names.map(|name| Ok(Name::from(canonical_name(name?)))).collect()
}

impl Channel {
    /// Returns whether the subscription changed.
    pub fn subscribe(
        &mut self,
        mode: Mode,
        request: &Request<'_>,
        shared: &Shared,
    ) -> Result<bool, Malformed> {
        let changed = match mode {
            Mode::Delta if self.requested.is_some() => self.amend(request, shared)?,
            _ => self.replace(request, shared)?,
        };
        if changed {
            self.forget_doubts(|channel, name| channel.subscription.covers(name));
            if !self.owed.is_empty() {
                self.asked = true;
                self.reached = 0;
            }
        }
        Ok(changed)
    }

    /// Envoy takes its first virtual hosts by wildcard, and does not repeat that once it has asked for one by name.
    fn wildcard_if(&self, asked: bool) -> bool {
        self.kind == Kind::VirtualHost || (asked && is_listed_whole(self.kind))
    }

    fn replace(&mut self, request: &Request<'_>, shared: &Shared) -> Result<bool, Malformed> {
        self.explicit |= request.names.count + request.unsubscribe.count > 0;
        let wildcard = self.wildcard_if(request.names.has_wildcard || !self.explicit);
        let id = Subscription::id_of(wildcard, request.names.sum);
        let earlier = self.requested.replace(id);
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
        let old = std::mem::replace(&mut self.subscription, next.clone());
        // What a first request is owed depends on what the proxy claims to hold.
        if earlier.is_some() {
            if !old.wildcard && (next.wildcard || old.names.is_empty()) {
                self.owed.everything = true;
            } else {
                self.owed
                    .names
                    .extend(next.names.iter().filter(|name| !old.names.contains(name)).cloned());
            }
        }
        Ok(true)
    }

    fn amend(&mut self, request: &Request<'_>, shared: &Shared) -> Result<bool, Malformed> {
        if request.names.count + request.unsubscribe.count == 0 {
            return Ok(false);
        }
        let mut next = Subscription::clone(&self.subscription);
        let stays = next.wildcard && !request.unsubscribe.has_wildcard;
        next.wildcard = self.wildcard_if(stays || request.names.has_wildcard);
        self.owed.everything |= next.wildcard && request.names.has_wildcard;
        for name in canonical(request.unsubscribe)? {
            // Under a wildcard the client cannot know whether to keep the resource, so it is told.
            if next.names.remove(&name) && next.wildcard && self.kind != Kind::VirtualHost {
                self.owed.names.insert(name);
            }
        }
        for name in canonical(request.names)? {
            next.names.insert(name.clone());
            self.owed.names.insert(name);
        }
        self.subscription = share(next, shared);
        Ok(true)
    }
}

fn share(subscription: Subscription, shared: &Shared) -> Arc<Subscription> {
    shared.subscriptions.intern(subscription.id(), || subscription)
}
