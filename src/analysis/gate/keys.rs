//! What identifies a finding or a hidden sync, whatever its line number, time and checkout folder.

use crate::evidence::{Frame, Language, without_parameters};
use crate::report::model::{Checkout, Finding, Kind, Line, Severity, name_of};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub kind: String,
    pub file: String,
    pub function: String,
    pub call: String,
}

/// One thing that a run did.
pub struct Occurrence<'a> {
    pub key: Key,
    pub location: Option<&'a Frame>,
    pub source: Source,
    pub is_in_checkout: bool,
}

/// An index into the run's findings, or into its lines.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Finding(usize),
    Line(usize),
}

impl Key {
    fn new(kind: Kind, location: Option<&Frame>, call: &str, checkout: &Checkout) -> Self {
        let file = location.and_then(file_of).map(|file| checkout.relative(file));
        let function = location.and_then(|frame| {
            let name = frame.function.as_deref()?;
            Some(match frame.language {
                Language::Python => name.into(),
                _ => without_parameters(name),
            })
        });
        let (file, function) = (file.unwrap_or_default(), function.unwrap_or_default());
        Self { kind: name_of(kind), file, function, call: call.into() }
    }

    /// `cuMemFree in step (train.py)`.
    pub fn describe(&self) -> String {
        let parts = [(&self.call, "", ""), (&self.function, "in ", ""), (&self.file, "(", ")")];
        let known = parts.into_iter().filter(|part| !part.0.is_empty());
        Vec::from_iter(known.map(|(text, before, after)| format!("{before}{text}{after}")))
            .join(" ")
    }
}

pub fn file_of(frame: &Frame) -> Option<&str> {
    frame.file.as_deref().or(frame.module.as_deref())
}

/// A finding that says what could not be checked can never be accepted, and so has no key.
pub fn occurrences<'a>(
    findings: &'a [Finding],
    lines: &'a [Line],
    checkout: &Checkout,
) -> Vec<Occurrence<'a>> {
    let has_key = |finding: &Finding| {
        !finding.kind.is_inconclusive()
            && (finding.severity != Severity::Info || finding.evidence.contains_key("accepted"))
    };
    let occurrence = move |kind, location: Option<&'a Frame>, call: &str, source| {
        let is_in_checkout = location.and_then(file_of).is_some_and(|file| checkout.contains(file));
        Occurrence {
            key: Key::new(kind, location, call, checkout),
            location,
            source,
            is_in_checkout,
        }
    };
    let of_findings = findings.iter().enumerate().filter(|it| has_key(it.1)).map(|(index, it)| {
        occurrence(it.kind, it.location(), it.call.as_deref().unwrap_or(""), Source::Finding(index))
    });
    let of_lines = lines.iter().enumerate().flat_map(|(index, line)| {
        let at = line.location.as_ref();
        line.hidden_calls
            .iter()
            .map(move |call| occurrence(Kind::HiddenSync, at, call, Source::Line(index)))
    });
    of_findings.chain(of_lines).collect()
}
