//! Judges a history. It uses the standard library only, and excuses nothing: it is not told of faults.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::Duration;

/// The work of one process, from its first beat to its last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub lock: String,
    pub slot: u8,
    pub token: i64,
    pub pod: String,
    pub pid: i32,
    /// It is a shared hold on a key.
    pub shared: bool,
    pub first: Duration,
    pub last: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Violation<'a> {
    /// Two at work in one slot.
    Overlap(&'a Span, &'a Span),
    /// Later work in a slot has a lower token.
    FallingToken(&'a Span, &'a Span),
    /// Two processes have had the same token of a lock.
    RepeatedToken(&'a Span, &'a Span),
    NoSuchSlot(&'a Span),
    TooManyAtWork(usize),
    /// A slot had no work for too long.
    Gap {
        slot: u8,
        during: Range<Duration>,
    },
}

/// What the history of one lock shows.
#[derive(Debug, Default)]
pub struct Verdict<'a> {
    pub terms: usize,
    pub most_at_work: usize,
    pub longest_gap: Duration,
    pub violations: Vec<Violation<'a>>,
}

/// Each slot of `lock` should have work throughout `period`, but for gaps of up to `gap_limit`.
pub fn check<'a>(
    history: &'a [Span],
    lock: &str,
    slots: u8,
    period: &Range<Duration>,
    gap_limit: Duration,
) -> Verdict<'a> {
    let mut spans: Vec<_> = history.iter().filter(|span| span.lock == lock).collect();
    spans.sort_by_key(|span| span.first);
    let mut verdict = Verdict { terms: spans.len(), ..Verdict::default() };
    let mut by_slot: BTreeMap<_, _> = (0..slots).map(|slot| (slot, Vec::new())).collect();
    let (mut by_token, mut at_work) = (HashMap::new(), Vec::<&Span>::new());
    for span in spans {
        at_work.retain(|earlier| earlier.last >= span.first);
        let rivals =
            at_work.iter().filter(|earlier| earlier.slot == span.slot && !(earlier.shared && span.shared));
        verdict.violations.extend(rivals.map(|earlier| Violation::Overlap(earlier, span)));
        at_work.push(span);
        verdict.most_at_work = verdict.most_at_work.max(at_work.iter().filter(|it| !it.shared).count());
        // A hold on several keys has a span for each.
        let is_same_hold = |earlier: &&Span| earlier.pid == span.pid && earlier.slot != span.slot;
        if let Some(earlier) = by_token.insert(span.token, span).filter(|earlier| !is_same_hold(earlier)) {
            verdict.violations.push(Violation::RepeatedToken(earlier, span));
        }
        match by_slot.get_mut(&span.slot) {
            Some(slot) => slot.push(span),
            None => verdict.violations.push(Violation::NoSuchSlot(span)),
        }
    }
    if verdict.most_at_work > slots.into() {
        verdict.violations.push(Violation::TooManyAtWork(verdict.most_at_work));
    }
    for (slot, spans) in by_slot {
        verdict.violations.extend(falling_tokens(&spans));
        let mut idle_since = period.start;
        for (first, last) in
            spans.iter().map(|span| (span.first, span.last)).chain([(period.end, period.end)])
        {
            let gap = first.saturating_sub(idle_since);
            verdict.longest_gap = verdict.longest_gap.max(gap);
            if gap > gap_limit {
                verdict.violations.push(Violation::Gap { slot, during: idle_since..first });
            }
            idle_since = idle_since.max(last);
        }
    }
    verdict
}

/// Two readers can begin in either order, so a reader is compared only with the last writer.
fn falling_tokens<'a>(spans: &[&'a Span]) -> Vec<Violation<'a>> {
    let (mut last_writer, mut highest_since, mut falls) = (None::<&Span>, None::<&Span>, Vec::new());
    for &span in spans {
        let earlier = if span.shared { last_writer } else { highest_since };
        falls.extend(earlier.filter(|it| span.token < it.token).map(|it| Violation::FallingToken(it, span)));
        if !span.shared {
            (last_writer, highest_since) = (Some(span), Some(span));
        } else if highest_since.is_none_or(|highest| highest.token < span.token) {
            highest_since = Some(span);
        }
    }
    falls
}

#[cfg(test)]
mod tests {
    use super::Violation::*;
    use super::*;

    fn seconds(range: Range<u64>) -> Range<Duration> {
        Duration::from_secs(range.start)..Duration::from_secs(range.end)
    }

    fn span(slot: u8, token: i64, during: Range<u64>) -> Span {
        let Range { start: first, end: last } = seconds(during);
        Span { lock: "a".into(), slot, token, pod: "p".into(), pid: 1, shared: false, first, last }
    }

    fn judge(history: &[Span], slots: u8) -> Verdict<'_> {
        check(history, "a", slots, &seconds(0..30), Duration::from_secs(10))
    }

    #[test]
    fn terms_in_turn_pass_whatever_other_slots_and_locks_do() {
        let elsewhere = Span { lock: "b".into(), ..span(0, 1, 0..30) };
        let history = [span(0, 3, 14..30), span(0, 1, 0..10), span(1, 9, 1..29), elsewhere];
        let verdict = judge(&history, 2);
        assert_eq!(verdict.violations, []);
        assert_eq!((verdict.terms, verdict.most_at_work, verdict.longest_gap.as_secs()), (3, 2, 4));
    }

    #[test]
    fn one_shared_instant_is_an_overlap() {
        let history = [span(0, 1, 0..15), span(0, 2, 15..30)];
        assert_eq!(judge(&history, 1).violations, [Overlap(&history[0], &history[1]), TooManyAtWork(2)]);
    }

    #[test]
    fn work_that_lingers_overlaps_every_successor() {
        let history = [span(0, 1, 0..30), span(0, 2, 5..6), span(0, 3, 8..9)];
        let [old, second, third] = &history;
        assert_eq!(
            judge(&history, 1).violations,
            [Overlap(old, second), Overlap(old, third), TooManyAtWork(2)]
        );
    }

    #[test]
    fn two_in_one_slot_fail_although_the_semaphore_has_room() {
        let history = [span(0, 1, 0..30), span(0, 2, 12..13), span(1, 3, 0..11), span(1, 4, 14..30)];
        assert_eq!(judge(&history, 2).violations, [Overlap(&history[0], &history[1])]);
    }

    #[test]
    fn a_token_that_falls_or_repeats_fails() {
        let history = [span(0, 2, 0..9), span(0, 1, 10..19), span(0, 1, 20..30)];
        let [first, second, third] = &history;
        assert_eq!(
            judge(&history, 1).violations,
            [RepeatedToken(second, third), FallingToken(first, second)]
        );
    }

    #[test]
    fn readers_overlap_only_each_other_and_a_writer_is_above_them_all() {
        let reader = |token, during| Span { shared: true, ..span(0, token, during) };
        let history = [span(0, 1, 0..5), reader(4, 6..20), reader(2, 7..9), span(0, 3, 20..30)];
        assert_eq!(judge(&history[..3], 1).violations, []);
        let (old, new) = (&history[1], &history[3]);
        assert_eq!(judge(&history, 1).violations, [Overlap(old, new), FallingToken(old, new)]);
    }

    #[test]
    fn a_sixty_fifth_worker_fails() {
        let history: Vec<_> = (0..=64).map(|slot| span(slot, slot.into(), 0..30)).collect();
        assert_eq!(judge(&history[..64], 64).violations, []);
        assert_eq!(judge(&history, 64).violations, [NoSuchSlot(&history[64]), TooManyAtWork(65)]);
    }

    #[test]
    fn a_long_gap_fails_wherever_it_lies() {
        for (history, gap) in [
            (vec![], 0..30),
            (vec![span(0, 1, 11..30)], 0..11),
            (vec![span(0, 1, 0..5), span(0, 2, 16..30)], 5..16),
            (vec![span(0, 1, 0..19)], 19..30),
        ] {
            assert_eq!(judge(&history, 1).violations, [Gap { slot: 0, during: seconds(gap) }]);
        }
    }
}
