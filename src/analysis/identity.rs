//! What makes two findings the same, in any process and any run.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use crate::evidence::Frame;
use crate::report::model::{Cause, Finding, Kind, Line, Root, ThreadState, name_of};

/// It stays the same while a wait's time grows, and when the program is killed in it.
#[derive(Clone, Debug)]
pub struct Identity {
    pub kind: Kind,
    pub call: Option<String>,
    /// The program's line, in any build.
    pub location: Option<Frame>,
    culprit: Culprit,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Culprit {
    /// Work on the device, by its name. Whichever call waits for a kernel, the kernel is the cause.
    Work(Option<String>),
    /// The call itself, for the cause with this name.
    Call(Option<String>),
    /// Where ranks disagree, or where the processes of a standstill wait. A process that is busy is in
    /// no place for long.
    Places(BTreeSet<Option<Frame>>),
}

impl Identity {
    pub fn new(
        kind: Kind,
        cause: Option<String>,
        call: Option<String>,
        root: Option<&Root>,
        threads: &[ThreadState],
    ) -> Self {
        let key = |location: &Option<Frame>| location.as_ref().map(Frame::key);
        let culprit = match root {
            Some(root) if root.what.is_on_device() => Culprit::Work(root.name.clone()),
            Some(root) if cause == Some(name_of(Cause::Idle)) => {
                let groups = root.candidates.iter().chain([root]).filter(|group| !group.busy);
                Culprit::Places(groups.map(|group| key(&group.location)).collect())
            }
            Some(root) if kind == Kind::CollectiveMismatch => {
                Culprit::Places(root.members.iter().map(|side| key(&side.location)).collect())
            }
            _ => Culprit::Call(cause),
        };
        let location =
            root.and_then(|root| key(&root.location)).or_else(|| key(&threads.first()?.location));
        Self { kind, call, location, culprit }
    }

    pub fn of(finding: &Finding) -> Self {
        let cause = finding.cause_name().map(Into::into);
        Self::new(
            finding.kind,
            cause,
            finding.call.clone(),
            finding.root.as_deref(),
            &finding.threads,
        )
    }

    /// That of a hidden sync which is known only from the account of its line.
    pub fn of_line(line: &Line, call: &str) -> Self {
        Self {
            kind: Kind::HiddenSync,
            call: Some(call.into()),
            location: line.location.clone(),
            culprit: Culprit::Call(None),
        }
    }

    /// Whether it has enough to tell it from others of its kind.
    pub fn is_distinct(&self) -> bool {
        self.location.is_some() || matches!(self.culprit, Culprit::Work(Some(_)))
    }

    fn essence(&self) -> (Kind, &Culprit, Option<&String>, Option<&Frame>) {
        let kind = if self.kind == Kind::LongWait { Kind::Hang } else { self.kind };
        let call = self.call.as_ref().filter(|_| matches!(self.culprit, Culprit::Call(_)));
        let location =
            self.location.as_ref().filter(|_| !matches!(self.culprit, Culprit::Places(_)));
        (kind, &self.culprit, call, location)
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.essence() == other.essence()
    }
}

impl Eq for Identity {}

impl PartialOrd for Identity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Identity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.essence().cmp(&other.essence())
    }
}
