//! Which code runs on which device, judged by target ids alone, so that an old runtime serves a new GPU.

/// How well code for the target id `code` suits `device`: higher is better, and `None` is not at all.
pub(crate) fn fit(code: &str, device: &str) -> Option<u32> {
    if let (Some((code, suffix)), Some((device, _))) = (capability(code), capability(device)) {
        // PTX runs on later chips, unless it uses what only one chip (`a`) or one family (`f`) has.
        let (runs, specificity) = match suffix {
            "" => (code <= device, 0),
            "f" => (code <= device && code / 10 == device / 10, 1),
            _ => (code == device, 2),
        };
        return runs.then_some(u32::from(code) * 3 + specificity);
    }
    // A feature that the code leaves out suits either setting.
    let (mut code, mut device) = (code.split(':'), device.split(':'));
    (code.next() == device.next()).then_some(())?;
    code.try_fold(0, |fixed, feature| device.clone().any(|has| has == feature).then_some(fixed + 1))
}

/// `sm_90a` is 90 and `a`.
fn capability(id: &str) -> Option<(u16, &str)> {
    let rest = id.strip_prefix("sm_")?;
    let digits = rest.trim_end_matches(['a', 'f']);
    Some((digits.parse().ok()?, &rest[digits.len()..]))
}
