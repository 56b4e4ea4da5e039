//! Which names the API server accepts. Names go into URLs and selectors as they are, so nothing else may pass.

/// The CRD's limit, since a lock's name becomes part of a pod label.
const LONGEST_LOCK: usize = 63;
const LONGEST_NAMESPACE: usize = 63;
const LONGEST_OBJECT: usize = 253;

/// Why a text is not a name.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    /// It has a slash.
    #[error("give the name alone, with no kind or namespace before it")]
    Qualified,
    /// It is not a DNS subdomain.
    #[error("a name has only lower-case letters and digits, with '-' or a single '.' between them")]
    Malformed,
    /// It has more characters than this.
    #[error("this name can have at most {0} characters")]
    TooLong(usize),
    /// It is to name a namespace, and has a dot.
    #[error("the name of a namespace has no '.'")]
    Dotted,
}

/// Accepts the name of a lock.
pub fn lock_name(text: &str) -> Result<String, NameError> {
    subdomain(text, LONGEST_LOCK)
}

/// Accepts the name of a pod or a service account.
pub fn object_name(text: &str) -> Result<String, NameError> {
    subdomain(text, LONGEST_OBJECT)
}

/// Accepts the name of a namespace.
pub fn namespace_name(text: &str) -> Result<String, NameError> {
    let name = subdomain(text, LONGEST_NAMESPACE)?;
    if name.contains('.') { Err(NameError::Dotted) } else { Ok(name) }
}

/// A DNS subdomain, as Kubernetes reads RFC 1123.
fn subdomain(text: &str, longest: usize) -> Result<String, NameError> {
    let alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_label = |label: &str| {
        label.starts_with(alphanumeric)
            && label.ends_with(alphanumeric)
            && label.chars().all(|c| alphanumeric(c) || c == '-')
    };
    if text.contains('/') {
        Err(NameError::Qualified)
    } else if !text.split('.').all(is_label) {
        Err(NameError::Malformed)
    } else if text.len() > longest {
        Err(NameError::TooLong(longest))
    } else {
        Ok(text.to_owned())
    }
}
