//! A target as the user names it: a tag, or an architecture with its feature switches.

use std::fmt;
use std::str::FromStr;

use crate::{ARCHITECTURES, Architecture, TAGS, Tag};

/// What to compile for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The instruction set.
    pub architecture: &'static Architecture,
    /// The product, if one was named.
    pub tag: Option<&'static Tag>,
    /// The features fixed to on or off, in the architecture's order. The rest suit either setting.
    pub features: Vec<(&'static str, bool)>,
}

/// Why a name is not a target.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TargetError {
    /// Neither a tag nor an architecture.
    #[error("unknown target `{name}`; the nearest is `{nearest}`, and `wavetile targets` lists them all")]
    Unknown {
        /// What was given.
        name: String,
        /// The known name that is most like it.
        nearest: &'static str,
    },
    /// A bad part after a colon.
    #[error("`{feature}` is not a feature switch of {architecture}, which takes {takes}")]
    Feature {
        /// What was given.
        feature: String,
        /// The architecture's name.
        architecture: &'static str,
        /// The switches that it has.
        takes: String,
    },
}

impl Target {
    /// The id that code carries and a driver reports, such as `gfx942:xnack-`.
    pub fn id(&self) -> String {
        self.with_features(self.architecture.name)
    }

    /// The compute units to plan for: the product's, or else those of the architecture's largest.
    pub fn compute_units(&self) -> u32 {
        let products = TAGS.iter().filter(|tag| tag.architecture == self.architecture);
        let tag = self.tag.or(products.max_by_key(|tag| tag.compute_units));
        tag.expect("every architecture has a product").compute_units
    }

    fn with_features(&self, name: &str) -> String {
        let switches =
            self.features.iter().map(|(name, on)| format!(":{name}{}", if *on { '+' } else { '-' }));
        switches.fold(name.to_owned(), |id, switch| id + &switch)
    }
}

impl FromStr for Target {
    type Err = TargetError;

    fn from_str(text: &str) -> Result<Target, TargetError> {
        let mut parts = text.split(':');
        let name = parts.next().unwrap_or_default();
        let tag = TAGS.iter().find(|tag| tag.name == name);
        let architecture = tag
            .map(|tag| tag.architecture)
            .or_else(|| ARCHITECTURES.iter().copied().find(|architecture| architecture.name == name))
            .ok_or_else(|| TargetError::Unknown { name: name.to_owned(), nearest: nearest(name) })?;
        let mut features: Vec<(&'static str, bool)> = Vec::new();
        for part in parts {
            let switch =
                architecture.id_features.iter().find_map(|&feature| match part.strip_prefix(feature)? {
                    "+" => Some((feature, true)),
                    "-" => Some((feature, false)),
                    _ => None,
                });
            match switch {
                Some(switch) if features.iter().all(|(name, _)| *name != switch.0) => features.push(switch),
                _ => {
                    let takes = match architecture.id_features {
                        [] => "none".to_owned(),
                        names => format!("{}, each at most once and followed by + or -", names.join(" and ")),
                    };
                    let feature = part.to_owned();
                    return Err(TargetError::Feature { feature, architecture: architecture.name, takes });
                }
            }
        }
        features.sort_by_key(|(name, _)| architecture.id_features.iter().position(|known| known == name));
        Ok(Target { architecture, tag, features })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.with_features(self.tag.map_or(self.architecture.name, |tag| tag.name)))
    }
}

fn nearest(name: &str) -> &'static str {
    let name: String = name.chars().take(64).collect::<String>().to_lowercase();
    let distance = |known: &&str| {
        let product = known.rsplit('/').next().unwrap_or(known);
        let edits = [*known, product].map(|form| strsim::damerau_levenshtein(&name, form));
        // On a tie, a missing end is likelier than a wrong digit.
        (edits[0].min(edits[1]), !product.starts_with(&name))
    };
    let names =
        TAGS.iter().map(|tag| tag.name).chain(ARCHITECTURES.iter().map(|architecture| architecture.name));
    names.min_by_key(distance).expect("the tables are not empty")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn features_come_out_in_canonical_order() {
        let target: Target = "amd/mi300x:xnack-:sramecc+".parse().unwrap();
        assert_eq!(target.id(), "gfx942:sramecc+:xnack-");
        assert_eq!(target.to_string(), "amd/mi300x:sramecc+:xnack-");
    }

    #[test]
    fn an_unknown_name_gets_the_nearest() {
        for (given, nearest) in [("amd/mi30x", "amd/mi300x"), ("H100", "nvidia/h100"), ("sm_90", "sm_90a")] {
            assert_eq!(
                given.parse::<Target>(),
                Err(TargetError::Unknown { name: given.to_owned(), nearest })
            );
        }
    }

    #[test]
    fn bad_switches_are_refused() {
        for given in ["gfx942:xnack", "gfx942:xnack+:xnack-", "sm_90a:xnack+", "gfx942:"] {
            assert!(matches!(given.parse::<Target>(), Err(TargetError::Feature { .. })), "{given}");
        }
    }
}
