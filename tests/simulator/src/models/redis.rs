//! Redis: keys that expire, the board, a second server for splits, and an outsider that uses `SET NX PX`.

use std::collections::BTreeMap;
use std::time::Duration;

use tenure_protocol::rule;
use tenure_rules::api::{LockUid, Token};
use tenure_rules::{KeyOperation, KeyReply, KeyRequest, Note};

use super::Host;
use crate::checks::{Actor, Work};
use crate::world::{MS, SECOND, Time, World, micros};

#[derive(Default)]
pub struct Redis {
    pub primary: Store,
    pub snapshot: Store,
    /// A deposed primary, and the replicas that still use it.
    pub deposed: Option<(Store, Vec<Host>)>,
    /// When Redis last lost its data, or was split.
    pub troubled_at: Option<Time>,
    /// The values that it has lost, each with the time until which it had promised to keep it.
    pub lost: Vec<(Value, Time)>,
}

#[derive(Clone, Default)]
pub struct Store {
    pub keys: BTreeMap<String, (Value, Time)>,
    board: Vec<Note>,
    board_expires: Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// The flag is set while status does not name the term.
    Term(LockUid, Token, bool),
    Outsider(Time),
}

impl Store {
    pub fn get(&self, key: &str, now: Time) -> Option<&(Value, Time)> {
        self.keys.get(key).filter(|(_, expires)| now < *expires)
    }

    pub fn run(&mut self, request: &KeyRequest, is_old: bool, now: Time) -> KeyReply {
        let value = Value::Term(request.uid.clone(), request.token, request.ahead);
        let found = match self.get(&request.key, now).cloned() {
            Some((Value::Term(_, _, true), expires)) if is_old => {
                return KeyReply::Foreign(Duration::from_micros(expires - now));
            }
            Some((Value::Term(uid, token, _), expires)) => {
                Some((Value::Term(uid, token, request.ahead), expires))
            }
            found => found,
        };
        let (reply, expires) = match (found, request.operation) {
            (Some((found, _)), KeyOperation::Release)
                if rule!("foreign-value-is-never-deleted", found == value, without = true) =>
            {
                (KeyReply::Kept, now)
            }
            (
                Some((found, expires)),
                KeyOperation::Claim(lease, _) | KeyOperation::Renew(lease) | KeyOperation::Extend(lease),
            ) if found == value => (KeyReply::Kept, expires.max(now + micros(lease))),
            (None, KeyOperation::Claim(lease, _) | KeyOperation::Renew(lease)) => {
                (KeyReply::Taken, now + micros(lease))
            }
            (Some((Value::Term(uid, token, _), expires)), KeyOperation::Claim(lease, over))
                if uid == request.uid =>
            {
                if Some(token) != over {
                    return KeyReply::OtherTerm(token, Duration::from_micros(expires - now));
                }
                (KeyReply::Taken, now + micros(lease))
            }
            (Some((Value::Term(uid, token, _), _)), KeyOperation::Renew(lease))
                if uid == request.uid && token < request.token =>
            {
                (KeyReply::Taken, now + micros(lease))
            }
            (Some((_, expires)), _) => return KeyReply::Foreign(Duration::from_micros(expires - now)),
            (None, _) => return KeyReply::Missing,
        };
        self.keys.insert(request.key.clone(), (value, expires));
        reply
    }

    pub fn post(&mut self, note: Note, now: Time) -> Vec<Note> {
        let expired = now >= std::mem::replace(&mut self.board_expires, now + 10 * SECOND);
        self.board.retain(|other| !expired && other.from != note.from);
        self.board.push(note);
        self.board.clone()
    }
}

impl Redis {
    pub fn store_of(&mut self, host: Host) -> &mut Store {
        match &mut self.deposed {
            Some((store, users)) if users.contains(&host) => store,
            _ => &mut self.primary,
        }
    }
}

impl World {
    pub fn replace_redis(&mut self, store: Store) {
        let replaced = std::mem::replace(&mut self.redis.primary, store);
        self.discard(replaced);
    }

    fn discard(&mut self, store: Store) {
        let lost =
            store.keys.into_iter().filter(|(key, kept)| self.redis.primary.keys.get(key) != Some(kept));
        let lost: Vec<_> = lost.map(|(_, value)| value).collect();
        self.redis.lost.extend(lost);
        self.redis.troubled_at = Some(self.now);
    }

    pub fn flush_redis(&mut self) {
        self.replace_redis(Store::default());
    }

    pub fn split_redis(&mut self, users: Vec<Host>, span: Time) {
        self.redis.deposed = Some((self.redis.primary.clone(), users));
        self.after(span, Self::join_redis);
    }

    pub fn join_redis(&mut self) {
        if let Some((deposed, _)) = self.redis.deposed.take() {
            self.discard(deposed);
        }
    }

    /// Polls for a shared key until the calm, and works for less than the time that it took the key for.
    pub fn contend_as_outsider(&mut self, lock: usize) {
        let Some(key) = self.plans[lock].shared_key.clone().filter(|_| self.climate.stormy) else { return };
        if self.redis.primary.get(&key, self.now).is_some() {
            return self.after(40 * MS, move |world| world.contend_as_outsider(lock));
        }
        let (value, time_to_live) = (Value::Outsider(self.now), self.dice.within(100 * MS..2 * SECOND));
        self.redis.primary.keys.insert(key.clone(), (value.clone(), self.now + time_to_live));
        self.count("seen: outsider took a shared key");
        let actor = Actor::Outsider(self.now);
        self.begin_work(Work { actor, lock, slot: 0, token: None });
        self.within(time_to_live, move |world| {
            world.end_work(actor, lock);
            world.redis.primary.keys.retain(|name, (found, _)| *name != key || *found != value);
            world.within(8 * SECOND, move |world| world.contend_as_outsider(lock));
        });
    }
}
