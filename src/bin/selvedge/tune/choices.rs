//! Turns measured cells into the rules of a tuning file.

use selvedge_coll::select::{Collective, Rules, SettingsError};

use super::cell::Cell;
use super::race::CLEAR_GAIN;
use crate::bench::case::Case;

/// The cost model takes over again at this many times the largest size measured.
const REACH: usize = 4;

/// `cells` holds each case's together, by rising size.
pub fn rules(cells: &[Cell]) -> Result<Rules, SettingsError> {
    let mut rules = Rules::default();
    for cells in cells.chunk_by(|a, b| a.case == b.case) {
        let choices = match cells[0].case {
            Case::Barrier | Case::Alltoallv | Case::AlltoallvInplace => Vec::from_iter(for_any_size(cells)),
            _ => by_size(cells),
        };
        for (from_bytes, algorithm) in choices {
            rules.add(cells[0].collective, from_bytes, algorithm)?;
        }
    }
    Ok(rules)
}

/// Adds to `rules` those of `old` that none of `cells` bears on.
pub fn keep_unmeasured(old: &Rules, cells: &[Cell], rules: &mut Rules) -> Result<(), SettingsError> {
    for (collective, _) in Collective::ALL {
        for (from_bytes, algorithm) in old.of(collective) {
            // The rules of alltoallv come from two cases.
            let other = if from_bytes.is_some() { Case::Alltoallv } else { Case::AlltoallvBounded };
            if !cells.iter().any(|cell| cell.collective == collective && cell.case != other) {
                rules.add(collective, from_bytes, &algorithm)?;
            }
        }
    }
    Ok(())
}

type Measured<'a> = (Option<usize>, &'a str);

/// The best algorithm by the geometric mean over all sizes, if it clearly beats the automatic choice.
fn for_any_size(cells: &[Cell]) -> Option<Measured<'_>> {
    let mean = |at: usize| (cells.iter().map(|cell| cell.forced[at].1.ln()).sum::<f64>() / cells.len() as f64).exp();
    let best = (0..cells[0].forced.len()).min_by(|&a, &b| mean(a).total_cmp(&mean(b)))?;
    let name = cells[0].forced[best].0.as_str();
    (mean(best) < CLEAR_GAIN && name != cells[0].automatic).then_some((None, name))
}

/// Each size's winner holds from halfway to the size before, on a logarithmic scale.
fn by_size(cells: &[Cell]) -> Vec<Measured<'_>> {
    let (mut choices, mut held, mut below) = (Vec::new(), "auto", None);
    for cell in cells {
        let winner = cell.clear_winner().map(|winner| cell.forced[winner].0.as_str());
        let winner = winner.filter(|&name| name != cell.automatic).unwrap_or("auto");
        if winner != held {
            let halfway = |below: usize| (((below as f64) * cell.size as f64).sqrt() as usize).max(below + 1);
            choices.push((Some(below.map_or(if cell.size <= 16 { 0 } else { cell.size / REACH }, halfway)), winner));
        }
        (held, below) = (winner, Some(cell.size));
    }
    choices.extend(below.filter(|_| held != "auto").map(|largest| (Some(largest.max(1) * REACH), "auto")));
    choices
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rules for a case whose automatic choice is its first algorithm, given how its second fares at each size.
    fn rules_of(case: Case, second: &[(usize, f64)]) -> Vec<(Option<usize>, String)> {
        let collective: Collective = case.collective().unwrap();
        let names = collective.algorithms();
        let cell = |&(size, time): &(usize, f64)| {
            let forced = vec![(names[0].into(), 1.0), (names[1].into(), time)];
            Cell { case, collective, size, automatic: names[0], automatic_usec: 1.0, forced }
        };
        rules(&second.iter().map(cell).collect::<Vec<_>>()).unwrap().of(collective).collect()
    }

    #[test]
    fn a_clear_winner_holds_around_the_sizes_where_it_won_and_no_further() {
        let times = [(8, 0.5), (32, 0.7), (128, 0.97), (4096, 2.0), (16384, 0.8)];
        let expected = [(0, "ring"), (64, "auto"), (8192, "ring"), (65536, "auto")];
        assert_eq!(rules_of(Case::ReduceScatter, &times), expected.map(|(from, name)| (Some(from), name.into())));
        let expected = [(1024, "ring"), (16384, "auto")].map(|(from, name)| (Some(from), name.into()));
        assert_eq!(rules_of(Case::ReduceScatter, &[(4096, 0.5)]), expected);
        assert_eq!(rules_of(Case::ReduceScatter, &[(8, 0.99), (4096, 1.5)]), []);
    }

    #[test]
    fn a_call_with_no_common_size_gets_the_algorithm_that_is_best_over_all() {
        assert_eq!(rules_of(Case::Alltoallv, &[(8, 1.1), (4096, 0.5)]), [(None, "windowed".into())]);
        assert_eq!(rules_of(Case::Alltoallv, &[(8, 2.0), (4096, 0.6)]), []);
    }
}
