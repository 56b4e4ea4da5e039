//! One type for each kind of name, so that they cannot be mixed up.

use std::fmt;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

macro_rules! text_types {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
        #[serde(transparent)]
        pub struct $name(#[cfg_attr(feature = "schemars", schemars(with = "String"))] SmolStr);

        impl<T: AsRef<str>> From<T> for $name {
            fn from(text: T) -> Self {
                Self(SmolStr::new(text))
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

text_types! {
    /// The name of a namespace.
    Namespace,
    /// The name of a lock.
    LockName,
    /// The UID of a lock. A re-created lock has a new one.
    LockUid,
    /// The name of a pod.
    PodName,
    /// The UID of a pod. A re-created pod has a new one.
    PodUid,
    /// The name of a node.
    NodeName,
    /// A random value that names one agent process.
    AgentId,
    /// Names one installation of Tenure.
    Installation,
    /// What a member of a Keys lock holds, such as `order:123`. It may be private, so it is never logged.
    Key,
}

/// The namespace and name of a lock.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LockId {
    /// The namespace of the lock and of its candidates.
    pub namespace: Namespace,
    /// The name of the lock.
    pub name: LockName,
}

impl fmt::Display for LockId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// A fencing token. Each term of a lock has a higher one than every term before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct Token(pub i64);

impl Token {
    /// No lower token is ever issued.
    pub const FIRST: Self = Self(1);

    /// The token `steps` above this one.
    #[must_use]
    pub fn plus(self, steps: i64) -> Self {
        Self(self.0.saturating_add(steps))
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names one period in which one replica is the active. Later periods compare higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Epoch(i64);

impl Epoch {
    /// The epoch whose tokens are all above `base`.
    pub const fn with_base(base: Token) -> Self {
        Self(base.0)
    }

    /// Every token that is issued in this epoch is above this one.
    pub fn base(self) -> Token {
        Token(self.0)
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names one membership of an agent. It only rises, so a new one voids every grant that was sent under the old.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct Binding(i64);

impl Binding {
    /// The binding that an active asks for in place of this one. It is the active's epoch where that is higher.
    #[must_use]
    pub fn next(self, epoch: Epoch) -> Self {
        Self(self.0.saturating_add(1).max(epoch.0))
    }

    /// Its place among the tokens, which tells whether it is from before a quarantine.
    pub fn as_token(self) -> Token {
        Token(self.0)
    }
}

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Serializes a token or an epoch that may be absent. The protocol and the stored formats have 0 for that.
pub mod zero_for_none {
    use serde::de::IntoDeserializer;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    /// Writes 0 for `None`.
    pub fn serialize<T: Serialize, S: Serializer>(
        value: &Option<T>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        match value {
            Some(value) => value.serialize(serializer),
            None => serializer.serialize_i64(0),
        }
    }

    /// Reads `None` for a number that is not positive.
    pub fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<T>, D::Error> {
        let number = Some(i64::deserialize(from)?).filter(|number| *number > 0);
        number.map(|number| T::deserialize(number.into_deserializer())).transpose()
    }
}

#[cfg(test)]
mod tests {
    use serde::de::value::{Error, I64Deserializer};

    use super::*;

    /// A formatter is a serializer, so this needs no JSON crate.
    struct Stored<T>(Option<T>);

    impl<T: Serialize> fmt::Display for Stored<T> {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            zero_for_none::serialize(&self.0, f)
        }
    }

    #[test]
    fn no_token_and_no_epoch_are_stored_as_zero() {
        for (read, token, written) in [(0, None, "0"), (-1, None, "0"), (1, Some(Token::FIRST), "1")] {
            let (epoch, stored) = (token.map(Epoch::with_base), I64Deserializer::<Error>::new(read));
            assert_eq!(zero_for_none::deserialize(stored), Ok(token), "token {read}");
            assert_eq!(zero_for_none::deserialize(stored), Ok(epoch), "epoch {read}");
            assert_eq!([Stored(token).to_string(), Stored(epoch).to_string()], [written; 2], "{read}");
        }
    }
}
