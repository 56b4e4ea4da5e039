//! Which hosts may be sent a secret without TLS.

use std::net::IpAddr;

/// `host` is as in a URL, so an IPv6 address has brackets.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}
