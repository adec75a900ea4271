//! Writes a tuning file, with one line for each collective.

use std::fmt;

use selvedge_coll::select::{Collective, Extent};
use toml::Value;

use super::{Entry, FORMAT_VERSION, Shape, Tuning};

/// Exactly, in the largest unit that divides it: `100`, `4KiB`.
pub fn spell_size(bytes: usize) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let unit = units.into_iter().find(|&(shift, _)| bytes > 0 && bytes.trailing_zeros() >= shift);
    unit.map_or_else(|| bytes.to_string(), |(shift, unit)| format!("{}{unit}", bytes >> shift))
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "# For --tuning or SELVEDGE_TUNING. `selvedge tune` keeps other jobs' entries, but no comments.")?;
        writeln!(f, "format_version = {FORMAT_VERSION}")?;
        self.entries.iter().try_for_each(|entry| write!(f, "\n{entry}"))
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Shape { extent: Extent { ranks, nodes, ranks_per_node }, domains, ranks_per_cpu, shm, provider } =
            &self.shape;
        writeln!(f, "[[job]]\nranks = {ranks}\nnodes = {nodes}\nranks_per_node = {ranks_per_node}")?;
        if let Some([caches, numa, packages]) = domains {
            writeln!(f, "caches = {caches}\nnuma_nodes = {numa}\npackages = {packages}")?;
        }
        writeln!(f, "ranks_per_cpu = {ranks_per_cpu}\nshm = {shm}")?;
        for (key, text) in [
            ("provider", provider.clone()),
            ("shm_eager_limit", self.shm_eager_limit.map(spell_size)),
            ("network_eager_limit", self.network_eager_limit.map(spell_size)),
        ] {
            text.map_or(Ok(()), |text| writeln!(f, "{key} = {}", Value::String(text)))?;
        }
        writeln!(f, "\n[job.algorithms]")?;
        for (collective, name) in Collective::ALL {
            let spell = |(from, algorithm): (Option<usize>, _)| {
                format!("{} = {}", from.map_or("any".into(), spell_size), Value::String(algorithm))
            };
            let rules: Vec<String> = self.rules.of(collective).map(spell).collect();
            if !rules.is_empty() {
                writeln!(f, "{name} = {{ {} }}", rules.join(", "))?;
            }
        }
        Ok(())
    }
}
