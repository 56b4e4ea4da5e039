//! The checks made at every step.

use tenure_protocol::Notice;
use tenure_rules::api::Mode;
use tenure_rules::{Action, Input, KeyOperation, Label, Mark, Outcome};

use super::excuses::Excuse;
use super::{Actor, Check, Work};
use crate::models::lock_index;
use crate::trace;
use crate::world::World;

impl World {
    /// Called when the controller has put the label on a pod.
    pub fn check_label(&mut self, lock: usize, sandbox: usize, mark: &Mark) {
        let (name, uid) = (&self.plans[lock].id.name, &self.sandboxes[sandbox].uid);
        let slot_of = |mark: &Mark| self.ledger.grant(lock, mark.token.get()).map(|grant| grant.slot);
        let granted =
            self.ledger.grants[lock].iter().any(|it| Some(it.token) == mark.token.get() && it.pod == *uid);
        let rival = self.pods().find(|(other, pod)| {
            let genuine = *other != sandbox && self.sandboxes[*other].forged[lock].is_none();
            genuine
                && pod.mark(name).is_some_and(|it| it.label == Label::Held && slot_of(it) == slot_of(mark))
        });
        if !granted {
            self.fail(Check::Label, format!("{uid} is labelled for {name} without a grant"));
        } else if let Some((_, rival)) = rival {
            self.fail(Check::Label, format!("{uid} and {} have the label of one slot of {name}", rival.uid));
        }
    }

    pub fn begin_work(&mut self, work: Work) {
        let Work { actor, lock, slot, token } = work;
        note!(self, "work: {actor:?} begins in slot {slot} of l{lock} with {}", trace::number(token));
        if let (Actor::Agent(agent), Some(token)) = (actor, token) {
            let pod = &self.sandboxes[self.agents[agent].process.sandbox].uid;
            let grants = &mut self.ledger.grants[lock];
            let grant = grants.iter().rposition(|it| it.token == token && it.slot == slot && it.pod == *pod);
            match grant {
                None => {
                    self.fail(Check::Grant, format!("work begins with #{token}, which was never granted"));
                }
                Some(at) if grants[at..].iter().any(|it| it.worked && it.slot == slot) => {
                    self.fail(Check::Token, format!("work begins with #{token} after that or a later token"));
                }
                Some(at) => grants[at].worked = true,
            }
        }
        let rivals = self.ledger.at_work.iter().filter(|it| it.lock == lock && it.slot == slot);
        for rival in rivals.copied().collect::<Vec<_>>() {
            match self.excuse_for_overlap(rival, work).or_else(|| self.excuse_for_overlap(work, rival)) {
                Some(excuse) => {
                    note!(self, "work: {}", <&str>::from(excuse));
                    self.count(excuse.into());
                }
                None => self.fail(Check::Overlap, format!("{work:?} begins beside {rival:?}")),
            }
        }
        self.ledger.at_work.push(work);
    }

    pub fn end_work(&mut self, actor: Actor, lock: usize) {
        if let Some(index) = self.ledger.at_work.iter().position(|it| it.actor == actor && it.lock == lock) {
            note!(self, "work: {actor:?} ends in l{lock}");
            self.ledger.at_work.remove(index);
        }
    }

    pub fn note_forgeries_seen(&mut self, controller: usize, input: &Input) {
        let (Input::Pod(shown) | Input::MarkWritten(_, Outcome::Superseded(Some(shown)))) = input else {
            return;
        };
        let current = self.sandboxes.iter_mut().find(|it| it.object.as_ref() == Some(shown));
        for witnesses in current.into_iter().flat_map(|sandbox| sandbox.forged.iter_mut().flatten()) {
            witnesses.push(controller);
        }
    }

    fn note_promise(&mut self, controller: usize, action: &Action) {
        match action {
            Action::Notify(session, Notice::Granted(promise) | Notice::Renewed(promise)) => {
                let Some(&agent) = self.controllers[controller].sessions.get(session) else { return };
                let lock = self.agents[agent].process.lock;
                if let (Action::Notify(_, Notice::Granted(_)), Some(binding)) = (action, promise.binding) {
                    self.check_grant_to_member(agent, promise, binding);
                }
                self.note_holder_told(controller, lock, promise.token);
                self.note_promised(controller, lock, promise.token);
            }
            Action::WriteMark(write) => {
                let (lock, Some(record)) = (lock_index(&write.lock.name), &write.mark.record) else { return };
                let Some(token) = record.token.filter(|_| record.agent.is_none()) else { return };
                self.note_promised(controller, lock, token);
                if write.mark.label == Label::Held {
                    self.note_holder_told(controller, lock, token);
                }
            }
            _ => {}
        }
    }

    pub fn check_action(&mut self, controller: usize, action: &Action) {
        self.note_promise(controller, action);
        match action {
            Action::WriteStatus(write) if lock_index(&write.lock.name) >= self.plans.len() => {
                self.fail(Check::Status, format!("c{controller} writes to another installation's lock"));
            }
            Action::Key(request) if lock_index(&request.lock.name) >= self.plans.len() => {
                self.fail(Check::Grant, format!("c{controller} claims another installation's lock"));
            }
            Action::Resync(_) if self.ledger.last_to_take_over == Some(controller) => {
                self.ledger.is_held_back = false;
            }
            Action::WriteStatus(_) | Action::WriteMark(_) => {
                self.ledger.last_write = self.now;
                if let Some(other) = self
                    .ledger
                    .last_to_take_over
                    .filter(|other| *other != controller && !self.ledger.is_held_back)
                {
                    self.two_actives(
                        [controller, other],
                        format!("c{controller} writes after c{other} took over"),
                    );
                }
            }
            Action::Key(request) if matches!(request.operation, KeyOperation::Claim(..)) => {
                let lock = lock_index(&request.lock.name);
                self.check_claim(controller, request);
                self.note_claim(lock, request.token);
                if self.plans[lock].modes != [Mode::Pod] || self.plans[lock].is_immediate() {
                    return;
                }
                let stray = self.sandboxes.iter().find(|it| {
                    let known = it.forged[lock].as_ref().is_some_and(|seen| seen.contains(&controller));
                    // A label that is put back on a holder takes no second slot.
                    let had_term = self.ledger.grants[lock].iter().any(|grant| grant.pod == it.uid);
                    known
                        && !(had_term && self.plans[lock].slots != [1])
                        && it.object.is_some()
                        && it.is_running()
                        && it.files[lock].is_some()
                });
                if let Some(stray) = stray {
                    self.fail(Check::Stray, format!("#{} is claimed beside {}", request.token, stray.uid));
                }
            }
            _ => {}
        }
    }

    pub fn check_authority(&mut self, index: usize) {
        let this = &self.controllers[index];
        if !this.has_authority(self.now) {
            return;
        }
        let mut others = self.controllers.iter().enumerate().filter(|(other, _)| *other != index);
        let Some((other, that)) = others.find(|(_, that)| that.has_authority(self.now)) else { return };
        if [this, that]
            .iter()
            .any(|it| it.epoch.and_then(|epoch| self.ledger.quarantines.get(&epoch)) == Some(&true))
        {
            return;
        }
        self.two_actives([index, other], format!("c{index} and c{other} both have authority"));
    }

    fn two_actives(&mut self, both: [usize; 2], detail: String) {
        if both.iter().any(|active| self.is_hidden(*active)) {
            // Once for each run, since it is seen at every step.
            self.counts.insert(Excuse::TwoActives.into(), 1);
        } else {
            self.fail(Check::TwoActives, detail);
        }
    }
}
