//! Finds the `SELVEDGE_*` variables that nothing reads, which are usually misspelt.

use crate::options;

const PREFIX: &str = "SELVEDGE_";

/// The variables that are not job options, without their prefix.
const OTHERS: &[&str] = &[
    "ACCELERATE",
    "ACCELERATE_MEMORY",
    "ALONE",
    "BENCH_RANKS",
    "CACHE",
    "CC",
    "CXX",
    "JOB_ID",
    "LIBPMIX",
    "LOG",
    "RAILS",
    "REQUIRE_ALL",
];

/// A warning for each variable of this process that looks like one of selvedge's, and is not.
pub fn unknown_variables() -> Vec<String> {
    std::env::vars_os().filter_map(|(name, _)| warning(name.to_str()?)).collect()
}

fn warning(name: &str) -> Option<String> {
    let upper = name.to_uppercase();
    let rest = upper.strip_prefix(PREFIX).filter(|rest| !rest.starts_with("TEST_"))?;
    let known = options::variables().filter_map(|known| known.strip_prefix(PREFIX)).chain(OTHERS.iter().copied());
    let (distance, nearest) = known.map(|known| (strsim::damerau_levenshtein(rest, known), known)).min()?;
    let advice = match distance {
        0 if name == upper => return None,
        _ if distance <= nearest.len().div_ceil(3) => format!("did you mean {PREFIX}{nearest}?"),
        _ => "docs/configuration.md lists them".into(),
    };
    Some(format!("{name} is ignored, since it is not one of selvedge's variables; {advice}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_variable_is_told_its_nearest() {
        for (name, advice) in [
            ("_PROVDER", "_PROVIDER?"),
            ("_timeout", "_TIMEOUT?"),
            ("_EAGERLIMIT", "_EAGER_LIMIT?"),
            ("_GO_FASTER", "lists them"),
        ] {
            let name = format!("SELVEDGE{name}");
            assert!(warning(&name).is_some_and(|text| text.starts_with(&name) && text.ends_with(advice)), "{name}");
        }
        assert_eq!(["PATH", "SELVEDGE", "SELVEDGE_SHM", "SELVEDGE_LOG"].map(warning), [const { None }; 4]);
    }

    #[test]
    fn every_variable_of_the_manual_is_known() {
        let words = include_str!("../docs/configuration.md").split(|c: char| !c.is_ascii_uppercase() && c != '_');
        let unknown: Vec<_> = words.filter(|word| *word != PREFIX).filter_map(warning).collect();
        assert!(unknown.is_empty(), "{unknown:?}");
    }
}
