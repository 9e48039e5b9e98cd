//! Finding out where a report's source files are.

use std::path::PathBuf;

use crate::report::model::{Checkout, Finding, Line};
use crate::system::checkout;

/// Adds the symbolic links through which the files of these findings and lines are in the checkout.
pub fn add_links(checkout: &mut Checkout, findings: &[Finding], lines: &[Line]) {
    let roots = findings.iter().filter_map(|finding| finding.root.as_deref());
    let candidates = roots.flat_map(|root| [root].into_iter().chain(&root.candidates));
    let frames = (findings.iter().filter_map(Finding::location))
        .chain(candidates.flat_map(|root| root.location.iter().chain(&root.source)))
        .chain(lines.iter().filter_map(|line| line.location.as_ref()));
    let files = frames.filter_map(|frame| frame.file.as_ref()).map(PathBuf::from).collect();
    let links = checkout::links(files, checkout.roots.iter().map(PathBuf::from).collect());
    let text = |path: PathBuf| path.to_string_lossy().into_owned();
    checkout.links.extend(links.into_iter().map(|(link, real)| (text(link), text(real))));
}

/// For findings about runs that took place elsewhere. The checkout that this process runs in counts
/// too, since a GPU dump names none.
pub fn with_own(mut checkout: Checkout, findings: &[Finding]) -> Checkout {
    // A folder that is in no git checkout may be just one part of a known checkout.
    let is_new = |root: &PathBuf| !checkout.contains(&root.to_string_lossy());
    checkout.add(Checkout::at(checkout::own_root().filter(is_new)));
    add_links(&mut checkout, findings, &[]);
    checkout
}
