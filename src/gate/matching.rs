//! Pairs what is expected with what was found, so that one find never satisfies two expectations.

/// For each of `wanted` expectations, the index of its own find, pairing as many as possible.
pub fn pair(wanted: usize, found: usize, fits: impl Fn(usize, usize) -> bool) -> Vec<Option<usize>> {
    let mut owners = vec![None; found];
    for want in 0..wanted {
        claim(want, &fits, &mut owners, &mut vec![false; found]);
    }
    (0..wanted).map(|want| owners.iter().position(|owner| *owner == Some(want))).collect()
}

/// Finds a match for `want`, and returns whether there was one. It takes a find that is free, or one whose owner can
/// move to another find.
fn claim(
    want: usize,
    fits: &impl Fn(usize, usize) -> bool,
    owners: &mut [Option<usize>],
    tried: &mut [bool],
) -> bool {
    for find in 0..owners.len() {
        if !tried[find] && fits(want, find) {
            tried[find] = true;
            if owners[find].is_none_or(|owner| claim(owner, fits, owners, tried)) {
                owners[find] = Some(want);
                return true;
            }
        }
    }
    false
}

/// Whether the two lists pair off with nothing left over.
pub fn pair_off<A, B>(wanted: &[A], found: &[B], fits: impl Fn(&A, &B) -> bool) -> bool {
    wanted.len() == found.len()
        && pair(wanted.len(), found.len(), |a, b| fits(&wanted[a], &found[b])).iter().all(Option::is_some)
}
