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
    /// The compute units of the device at hand, if a part such as `:cu=228` gave them.
    pub units: Option<u32>,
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
    /// A bad count of compute units.
    #[error("`cu={0}` must be given once, with a number of compute units from 1 to 65535")]
    Units(String),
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

    /// The compute units to plan for: those that were given, the product's, or else those of the architecture's largest.
    pub fn compute_units(&self) -> u32 {
        let products = TAGS.iter().filter(|tag| tag.architecture == self.architecture);
        let tag = self.tag.or(products.max_by_key(|tag| tag.compute_units));
        self.units.unwrap_or(tag.expect("every architecture has a product").compute_units)
    }

    /// The dies (XCDs) that take a launch's workgroups in turn, each with its own L2 cache, as far as the compute units tell.
    pub fn dies(&self) -> u32 {
        let units = self.compute_units();
        self.architecture
            .units_per_die
            .filter(|&each| units.is_multiple_of(each))
            .map_or(1, |each| units / each)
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
        let mut units = None;
        for part in parts {
            if let Some(count) = part.strip_prefix("cu=") {
                let valid = count.parse::<u16>().ok().filter(|&count| count > 0 && units.is_none());
                units = Some(valid.ok_or_else(|| TargetError::Units(count.to_owned()))?.into());
                continue;
            }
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
        Ok(Target { architecture, tag, features, units })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.with_features(self.tag.map_or(self.architecture.name, |tag| tag.name));
        f.pad(&self.units.iter().fold(name, |name, units| format!("{name}:cu={units}")))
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
    fn compute_units_decide_the_dies() {
        let names = [
            "gfx942",
            "amd/mi300a",
            "gfx942:cu=228:xnack-",
            "amd/mi300x:cu=38",
            "gfx942:cu=80",
            "gfx950",
            "gfx90a",
        ];
        let found = names.map(|name| {
            name.parse::<Target>().map(|target| (target.compute_units(), target.dies())).unwrap()
        });
        assert_eq!(found, [(304, 8), (228, 6), (228, 6), (38, 1), (80, 1), (256, 8), (110, 1)]);
        let target: Target = names[2].parse().unwrap();
        assert_eq!([target.id(), target.to_string()], ["gfx942:xnack-", "gfx942:xnack-:cu=228"]);
        for given in ["gfx942:cu=0", "gfx942:cu=", "gfx942:cu=65536", "gfx942:cu=1:cu=1"] {
            assert!(matches!(given.parse::<Target>(), Err(TargetError::Units(_))), "{given}");
        }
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
