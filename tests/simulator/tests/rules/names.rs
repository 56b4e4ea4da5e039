use tenure_rules::api::names::{
    Handover, board_key, is_reserved_key, slot_key, terminated_agents, termination_line,
};
use tenure_rules::api::{AgentId, LockId, Token};
use tenure_simulator::Dice;

const PIECES: [&str; 20] = [
    "",
    "0",
    "7",
    "-",
    "+",
    ":",
    ":",
    "/",
    " ",
    "\n",
    "\r",
    "\0",
    "é",
    "🔒",
    "web-0",
    "lock:",
    "tenure:",
    "tenure-agent:",
    "9223372036854775807",
    "256",
];

fn texts() -> impl Iterator<Item = String> {
    let mut dice = Dice::new(0);
    (0..50_000).map(move |_| (0..dice.index(7)).map(|_| dice.pick(&PIECES)).collect())
}

#[test]
fn any_text_is_refused_as_a_handover_or_reads_back_the_same() {
    let mut accepted = 0;
    for (handover, text) in texts().filter_map(|text| Some((Handover::parse(&text)?, text))) {
        assert!(handover.token >= Token::FIRST && handover.to.as_deref() != Some(""), "{text:?}");
        assert_eq!(Handover::parse(&handover.to_string()), Some(handover), "{text:?}");
        accepted += 1;
    }
    assert!(accepted > 100);
}

#[test]
fn a_termination_message_names_an_agent_only_with_its_whole_line() {
    let agent = AgentId::from("5eed");
    let line = termination_line(&agent);
    for text in texts() {
        let names = |message: String| terminated_agents(&message).any(|found| found == agent);
        assert!(names(format!("{line}{text}")) && names(format!("{text}\n{line}")), "{text:?}");
        assert!(
            !names(format!("{text}x{line}")) && !names(format!("{}x{text}", line.trim_end())),
            "{text:?}"
        );
    }
}

#[test]
fn the_keys_of_any_installation_are_reserved_and_plain_keys_are_not() {
    let lock = LockId { namespace: "ns".into(), name: "lock".into() };
    for (text, slot) in texts().zip((0..64).cycle()) {
        let installation = text.as_str().into();
        assert!(is_reserved_key(&slot_key(&installation, &lock, slot)), "{text:?}");
        assert!(is_reserved_key(&board_key(&installation)), "{text:?}");
        assert!(!is_reserved_key(&text) || text.starts_with("tenure:") || text.contains('/'), "{text:?}");
    }
}
