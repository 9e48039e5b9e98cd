//! Matching the names that users type, whatever their letter case, dashes and underscores.

/// What two spellings of one name have in common.
pub fn key(name: &str) -> String {
    name.trim().to_lowercase().replace(['-', '_'], "")
}

/// " did you mean `x`?" for the candidate nearest to a typo, or nothing if none is near.
pub fn suggest<'a>(typo: &str, candidates: impl Iterator<Item = &'a str>) -> String {
    let typo = key(typo);
    let scored =
        candidates.map(|name| (strsim::normalized_damerau_levenshtein(&typo, &key(name)), name));
    let nearest = scored
        .filter(|(score, _)| *score >= 0.5)
        .reduce(|best, next| if next.0 > best.0 { next } else { best });
    nearest.map(|(_, name)| format!(" did you mean `{name}`?")).unwrap_or_default()
}
