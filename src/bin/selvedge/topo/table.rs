//! A placement as text: a line about the machine, a table of ranks and a table of NICs.

use comfy_table::{Table, presets};
use selvedge_topo::{Core, Nic, Placement, ranges};

use super::{Report, distinct};

pub(super) fn write(report: &Report<'_>) -> String {
    let rank_row = |(rank, placement): (usize, &Placement)| {
        let cores = || report.machine.cores_of(&placement.cpus);
        let list = |field: fn(&Core) -> u32| ranges(&distinct(cores().map(field)));
        [
            rank.to_string(),
            cores().count().to_string(),
            placement.cpus.to_string(),
            list(|core| core.package),
            list(|core| core.numa),
            list(|core| core.cache),
            placement.nic.as_ref().map_or("-".into(), |nic| nic.name.clone()),
        ]
    };
    let nic_row =
        |nic: &Nic| [nic.name.clone(), nic.link.to_string(), ranges(&report.nodes_beside(nic)), report.use_of(nic)];

    let mut sections = vec![report.summary()];
    if report.placements.len() > report.machine.cpus().len() {
        sections.push("There are more ranks than CPUs, so some take turns.".into());
    }
    let ranks = report.placements.iter().enumerate().map(rank_row);
    sections.push(table(["rank", "cores", "cpus", "package", "numa", "cache", "nic"], ranks));
    sections.push(match report.machine.nics() {
        [] => "No RDMA device.".into(),
        nics => table(["nic", "link", "numa", "use"], nics.iter().map(nic_row)),
    });
    sections.join("\n\n")
}

fn table<const COLUMNS: usize>(header: [&str; COLUMNS], rows: impl Iterator<Item = [String; COLUMNS]>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}
