//! Folding incidents by call site, so that memory does not grow with their number.

use std::mem::discriminant;

use super::observed::{Act, Incident, Log, Repeated, Times};

const MOST_SITES: usize = 512;

impl Incident {
    fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::FailedFree(one), Self::FailedFree(other)) => {
                discriminant(one) == discriminant(other)
            }
            (Self::Refused(one), Self::Refused(other)) => one.is_some() == other.is_some(),
            _ => discriminant(self) == discriminant(other),
        }
    }
}

impl Repeated {
    /// A call whose stack was not read goes with the calls from the same place in native code.
    fn takes(&self, incident: &Incident, act: &Act, first_work_ns: Option<u64>) -> bool {
        let is_early = |act: &Act| first_work_ns.is_none_or(|first| act.note.ended_ns < first);
        let same_site = if self.act.has_whole_stack() && act.has_whole_stack() {
            self.act.location() == act.location()
        } else {
            self.act.note.native_site() == act.note.native_site()
        };
        // Slow calls during start-up are judged apart from later ones.
        let same_phase =
            !matches!(incident, Incident::Slow { .. }) || is_early(&self.act) == is_early(act);
        self.act.call == act.call && self.incident.is_like(incident) && same_site && same_phase
    }
}

impl Log {
    pub fn tally(&mut self, incident: Incident, act: Act) {
        let (times, first_work_ns) = (Times::once(act.time), self.first_work_ns);
        let known =
            self.incidents.iter().rposition(|known| known.takes(&incident, &act, first_work_ns));
        let Some(known) = known.map(|index| &mut self.incidents[index]) else {
            // Slow calls must leave room for failures.
            let is_slow = matches!(incident, Incident::Slow { .. } | Incident::HeldUp);
            if self.incidents.len() < if is_slow { MOST_SITES } else { 2 * MOST_SITES } {
                self.incidents.push(Repeated { incident, act, times });
            } else {
                self.dropped_details += 1;
            }
            return;
        };
        known.times.add(times);
        let merit = |incident: &Incident, act: &Act| match incident {
            Incident::Slow { victims } => (act.has_whole_stack(), !victims.is_empty(), act.time),
            _ => (act.has_whole_stack(), false, Default::default()),
        };
        if merit(&incident, &act) > merit(&known.incident, &known.act) {
            (known.incident, known.act) = (incident, act);
        }
    }
}
