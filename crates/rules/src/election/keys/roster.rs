//! The members of a Keys lock: who joins and who leaves, and what status and the pods are to say of them.

use std::collections::BTreeMap;

use tenure_protocol::keys::limits::{MEMBERS_IN_A_POD, MEMBERS_OF_A_LOCK};
use tenure_protocol::{AgentId, Binding, PodName, PodUid, rule};

use super::super::ending::Finding;
use super::super::timer::Timer;
use super::member::{Member, is_recorded, records_on};
use super::streams::{Process, Streams};
use crate::api::MemberStatus;
use crate::context::Context;
use crate::election::marks::Marks;
use crate::election::status_writer::StatusWriter;
use crate::holds::{AccountId, Table};
use crate::{Lock, MemberRecord, Pod};

/// Anyone who may edit a pod can write records, and status must stay small enough to be written.
const MOST_FOUND: usize = 2 * MEMBERS_OF_A_LOCK;

#[derive(Default)]
pub struct Roster {
    members: BTreeMap<Process, Member>,
    accounts: BTreeMap<AccountId, Process>,
    last_account: AccountId,
    /// They are remembered while something stored may name them, so that they are not adopted again.
    left: BTreeMap<Process, Leftover>,
    pub timer: Timer,
}

struct Leftover {
    entry: MemberStatus,
    may_be_listed: bool,
    may_be_recorded: bool,
}

/// The stored status of a lock, for looking members up.
pub struct Listing<'a>(BTreeMap<(&'a PodUid, &'a AgentId), Binding>);

impl<'a> Listing<'a> {
    pub fn of(lock: Option<&'a Lock>) -> Self {
        let listed = lock.into_iter().flat_map(|lock| &lock.status.members);
        Self(listed.map(|it| ((&it.pod_uid, &it.agent), it.binding)).collect())
    }

    pub fn binding_of(&self, entry: &MemberStatus) -> Option<Binding> {
        self.0.get(&(&entry.pod_uid, &entry.agent)).copied()
    }
}

fn process_of(entry: &MemberStatus) -> Process {
    (entry.pod_uid.clone(), entry.agent.clone())
}

impl Roster {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty() && self.left.is_empty()
    }

    pub fn has_leftovers(&self) -> bool {
        !self.left.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&Process, &mut Member)> {
        self.members.iter_mut()
    }

    pub fn get(&self, process: &Process) -> Option<&Member> {
        self.members.get(process)
    }

    pub fn get_mut(&mut self, process: &Process) -> Option<&mut Member> {
        self.members.get_mut(process)
    }

    pub fn owner_of(&self, account: AccountId) -> Option<&Member> {
        self.members.get(self.accounts.get(&account)?)
    }

    pub fn first_in_doubt(&self) -> Option<&Member> {
        self.iter().find(|member| member.is_in_doubt())
    }

    pub fn pods(&self) -> impl Iterator<Item = &PodName> {
        self.iter().map(|member| &member.entry().pod)
    }

    fn in_pod<'a>(&'a self, pod: &'a PodUid) -> impl Iterator<Item = &'a Member> {
        let from = self.members.range((pod.clone(), AgentId::default())..);
        from.take_while(move |((found, _), _)| found == pod).map(|(_, member)| member)
    }

    pub fn is_full(&self) -> bool {
        self.members.len() >= MEMBERS_OF_A_LOCK
    }

    pub fn is_full_in(&self, pod: &PodUid) -> bool {
        self.in_pod(pod).count() >= MEMBERS_IN_A_POD
    }

    /// What status is to list.
    pub fn status(&self) -> Vec<MemberStatus> {
        let mut listed: Vec<_> =
            self.iter().filter(|it| !it.is_joining()).map(Member::entry).cloned().collect();
        listed.sort_by(|a, b| (&a.pod, &a.agent).cmp(&(&b.pod, &b.agent)));
        listed
    }

    /// What this pod is to carry. A record that is there stays as it is, so that a takeover writes to no pod.
    pub fn records_for(&self, cx: &Context, pod: &Pod) -> Box<[MemberRecord]> {
        let record = |member: &Member| {
            let stored = records_on(cx, pod).find(|record| record.agent == member.entry().agent);
            stored
                .cloned()
                .or_else(|| member.is_confirmed().then(|| member.entry().record(&cx.settings.installation)))
        };
        self.in_pod(&pod.uid).filter_map(record).collect()
    }

    fn add(&mut self, process: Process, member: impl FnOnce(AccountId) -> Member) {
        self.last_account += 1;
        self.accounts.insert(self.last_account, process.clone());
        self.members.insert(process, member(self.last_account));
    }

    /// Takes over a member that something stored names. Returns whether it is news.
    pub fn adopt(&mut self, cx: &mut Context, entry: &MemberStatus, table: &mut Table) -> bool {
        let process = process_of(entry);
        // This active stores nothing of one that is joining, so that is a predecessor's write, which landed late.
        if rule!("late-enrolment-puts-a-joiner-in-doubt", self.get(&process).is_some_and(Member::is_joining))
        {
            self.take_out(cx, &process, table);
        }
        let is_news = !self.members.contains_key(&process) && !self.left.contains_key(&process);
        if is_news {
            self.add(process, |account| Member::found(cx, entry.clone(), account));
        }
        is_news
    }

    pub fn adopt_recorded(&mut self, cx: &mut Context, pod: &Pod, table: &mut Table) {
        for record in records_on(cx, pod) {
            if self.members.len() < MOST_FOUND {
                self.adopt(cx, &record.entry(pod), table);
            }
        }
    }

    pub fn enrol(&mut self, cx: &Context, lock: &Lock, pod: &Pod, process: &Process) {
        let is_known = self.members.contains_key(process) || self.left.contains_key(process);
        if !is_known && !self.is_full() && !self.is_full_in(&pod.uid) {
            let entry = MemberStatus::of_a_newcomer(lock, pod, &process.1);
            self.add(process.clone(), |account| Member::joining(cx, entry, account));
        }
    }

    /// Lets go of the members that are over, and of those that hold nothing and are not `wanted`.
    pub fn dismiss(
        &mut self,
        cx: &mut Context,
        streams: &mut Streams,
        table: &mut Table,
        is_wanted: impl Fn(&Context, &Member) -> bool,
    ) {
        let mut over: Vec<_> =
            streams.farewells().filter(|it| self.members.contains_key(it)).cloned().collect();
        for (process, member) in &mut self.members {
            let is_needless = cx.may_decide()
                && !member.is_in_doubt()
                && !is_wanted(cx, member)
                && rule!(
                    "member-stays-while-it-holds-keys",
                    !table.has_holds_of(member.account),
                    without = true
                );
            match member.has_stopped(cx, streams.of(process).is_some()) {
                Finding::Yes(_) => streams.forget_heartbeat(process),
                _ if is_needless => {}
                Finding::NotBefore(due) => {
                    self.timer.set(due);
                    continue;
                }
                Finding::No => continue,
            }
            over.push(process.clone());
        }
        for process in over {
            if let Some(entry) = self.take_out(cx, &process, table) {
                self.left.insert(process, Leftover { entry, may_be_listed: true, may_be_recorded: true });
            }
        }
    }

    fn take_out(&mut self, cx: &mut Context, process: &Process, table: &mut Table) -> Option<MemberStatus> {
        let member = self.members.remove(process)?;
        self.accounts.remove(&member.account);
        Some(member.into_entry(cx, table))
    }

    /// Forgets the members that have left, once nothing stored names them and no write can. Returns whether it forgot any.
    pub fn forget_those_who_left(
        &mut self,
        cx: &Context,
        listing: &Listing,
        writer: &StatusWriter,
        marks: &Marks,
    ) -> bool {
        let before = self.left.len();
        self.left.retain(|_, it| {
            it.may_be_listed &= writer.may_yet_write() || listing.binding_of(&it.entry).is_some();
            it.may_be_recorded &= marks.is_writing_to(&it.entry.pod_uid) || is_recorded(cx, &it.entry);
            it.may_be_listed || it.may_be_recorded
        });
        self.left.len() < before
    }
}
