//! Finds the name that a user probably meant, for "did you mean".

/// Only this much of a name is compared, since the time is quadratic.
const MOST_CHARACTERS: usize = 128;

fn closest<'n>(name: &str, candidates: impl Iterator<Item = &'n str>) -> Option<(usize, &'n str)> {
    let head = |name: &str| name.chars().take(MOST_CHARACTERS).collect::<String>().to_lowercase();
    let name = head(name);
    candidates.map(|known| (strsim::damerau_levenshtein(&name, &head(known)), known)).min()
}

/// The candidate that is most like `name`, however little that is.
pub fn nearest<'n>(name: &str, candidates: impl IntoIterator<Item = &'n str>) -> Option<&'n str> {
    closest(name, candidates.into_iter()).map(|(_, known)| known)
}

/// The candidate that `name` could be a misspelling of.
pub fn misspelt<'n>(name: &str, candidates: impl IntoIterator<Item = &'n str>) -> Option<&'n str> {
    let length = name.len().min(MOST_CHARACTERS);
    let (edits, known) =
        closest(name, candidates.into_iter().filter(|known| known.len().abs_diff(length) <= 8))?;
    (edits <= length.div_ceil(3) && edits < length).then_some(known)
}
