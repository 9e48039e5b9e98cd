//! A line that loads new code again and again.

use crate::analysis::draft::Draft;
use crate::evidence::{Loads, Process, without_parameters};
use crate::report::model::{Finding, Kind, Root, What};
use crate::units;

/// Fewer variants of a kernel are usual: one for each type or alignment, say.
const OFTEN: u64 = 5;

pub fn draft(process: &Process, loads: &Loads) -> Option<Draft> {
    let Loads { place, times, kernels, .. } = loads;
    let names = Vec::from_iter(kernels.iter().map(|name| without_parameters(name)));
    // Start-up loads many kernels in one go, and so does an autotuner with one kernel.
    let is_one_kernel = names.len() == 1 && times.count.saturating_sub(loads.tuning) >= OFTEN;
    if loads.rounds < OFTEN && !is_one_kernel {
        return None;
    }
    let what = match &names[..] {
        [name] => format!("kernel {name}"),
        _ => "new code".into(),
    };
    let later = times.total.saturating_sub(loads.first);
    let message = format!("{what} was loaded {} times", units::count(times.count));
    let mut finding = Finding::warning(Kind::Recompile, message).detail(format!(
        "Compiling and loading took up to {}, and {} of that came after the first time.",
        units::duration(times.total),
        units::duration(later)
    ));
    if names.len() > 1 {
        finding = finding.detail(format!("Among the kernels are {}.", names.join(", ")));
    }
    let root = Root {
        name: Some(if let [name] = &names[..] { name.clone() } else { loads.call.to_string() }),
        location: place.location.clone(),
        ..Root::new(What::Call, process.pid, process.rank)
    };
    let finding = finding
        .remedy("Pass what varies as an argument, and not as a compile-time constant such as `tl.constexpr`. Or pad shapes to a few sizes, and keep each module once it is loaded.")
        .evidence("kernels", names)
        .evidence("after_first_ms", units::to_millis(later))
        .call(loads.call)
        .root(root);
    let finding = Finding { tests: Vec::from_iter(place.test.clone()), ..finding };
    Some(Draft::new(finding, process.pid, place.location.as_ref(), *times).located())
}
