//! Lets the simulator take out one rule at a time, to show that each is needed and that its checks notice.
//!
//! Only the simulator turns on the feature `mutants`. Without it no rule can be taken out, and the compiler drops
//! the switches.

/// Names a rule. `rule!("name", code, without = mutant)` is `code`, unless the simulator has taken this rule out: it
/// is then `mutant`, which is wrong on purpose. Where that is left out, it is `false`, `None` or zero.
#[macro_export]
macro_rules! rule {
    ($name:literal, $code:expr $(,)?) => {
        $crate::rule!($name, $code, without = ::core::default::Default::default())
    };
    ($name:literal, $code:expr, without = $mutant:expr $(,)?) => {
        if $crate::mutants::is_out($name) { $mutant } else { $code }
    };
}

#[cfg(feature = "mutants")]
thread_local! {
    static OUT: std::cell::Cell<Option<&'static str>> = const { std::cell::Cell::new(None) };
}

/// Takes this rule out on the calling thread, and puts any other back.
#[cfg(feature = "mutants")]
pub fn take_out(rule: Option<&'static str>) {
    OUT.set(rule);
}

#[doc(hidden)]
#[cfg(feature = "mutants")]
#[inline]
pub fn is_out(rule: &str) -> bool {
    OUT.get() == Some(rule)
}

#[doc(hidden)]
#[cfg(not(feature = "mutants"))]
#[inline]
pub const fn is_out(_: &str) -> bool {
    false
}
