//! The two scripts: their arguments and their replies.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{Cmd, Script, Value};
use tenure_rules::{KeyOperation, KeyReply, KeyRequest, Note, StoreFault};

use crate::api::Token;
use crate::api::names::{AHEAD_SUFFIX, value_prefix};

const KEY_SOURCE: &str = include_str!("key.lua");
const POST_SOURCE: &str = include_str!("post.lua");
static KEY: LazyLock<Script> = LazyLock::new(|| Script::new(KEY_SOURCE));
static POST: LazyLock<Script> = LazyLock::new(|| Script::new(POST_SOURCE));

/// One run of a script.
#[derive(Clone, Copy)]
pub enum Call<'a> {
    Key(&'a KeyRequest),
    Post { board_key: &'a str, from: &'a str, json: &'a str },
}

/// How a command names its script.
#[derive(Clone, Copy)]
pub enum Naming {
    Hash,
    /// The server that runs it also caches it, so `SCRIPT LOAD` is never needed.
    Source,
}

impl Call<'_> {
    pub fn command(self, naming: Naming) -> Cmd {
        let start = |script: &Script, source: &str, key: &str| {
            let mut command = Cmd::with_capacity(8, 256);
            match naming {
                Naming::Hash => command.arg("EVALSHA").arg(script.get_hash()),
                Naming::Source => command.arg("EVAL").arg(source),
            };
            command.arg(1).arg(key);
            command
        };
        match self {
            Self::Key(request) => {
                let (operation, lease) = match request.operation {
                    KeyOperation::Claim(lease, _) => ("claim", lease),
                    KeyOperation::Renew(lease) => ("renew", lease),
                    KeyOperation::Extend(lease) => ("extend", lease),
                    KeyOperation::Release => ("release", Duration::ZERO),
                };
                let mut command = start(&KEY, KEY_SOURCE, &request.key);
                command.arg(operation).arg(value_prefix(&request.uid)).arg(request.token.0);
                // Rounded up, so that the key never expires before the lease.
                command.arg(lease.as_nanos().div_ceil(1_000_000).max(1));
                command.arg(if request.ahead { AHEAD_SUFFIX } else { "" });
                if let KeyOperation::Claim(_, over) = request.operation {
                    command.arg(over.map_or(0, |token| token.0));
                }
                command
            }
            Self::Post { board_key, from, json } => {
                let mut command = start(&POST, POST_SOURCE, board_key);
                command.arg(from).arg(json);
                command
            }
        }
    }
}

/// Reads the reply of `key.lua`: a word, or the `PTTL` of a key that it left alone, after any token in it.
pub fn key_reply(value: Value) -> Result<KeyReply, StoreFault> {
    match value {
        Value::SimpleString(word) if word == "kept" => Ok(KeyReply::Kept),
        Value::SimpleString(word) if word == "taken" => Ok(KeyReply::Taken),
        Value::SimpleString(word) if word == "wrongtype" => Ok(KeyReply::WrongType),
        Value::Int(-2) => Ok(KeyReply::Missing),
        Value::Int(-1) => Ok(KeyReply::ForeignForever),
        Value::Int(millis @ 0..) => Ok(KeyReply::Foreign(Duration::from_millis(millis.unsigned_abs()))),
        Value::Array(_) => {
            let (token, millis): (String, i64) =
                redis::from_redis_value(value).map_err(|_| StoreFault::NotRedis)?;
            Ok(match (token.parse(), key_reply(Value::Int(millis))?) {
                (Ok(token), KeyReply::Foreign(expiry)) => KeyReply::OtherTerm(Token(token), expiry),
                (_, foreign) => foreign,
            })
        }
        _ => Err(StoreFault::NotRedis),
    }
}

/// Reads the reply of `post.lua`, and skips what is not a note.
pub fn notes(value: Value) -> Result<Vec<Note>, StoreFault> {
    let notes: Vec<Vec<u8>> = redis::from_redis_value(value).map_err(|_| StoreFault::NotRedis)?;
    Ok(notes.iter().filter_map(|json| serde_json::from_slice(json).ok()).collect())
}
