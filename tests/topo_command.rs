//! `selvedge topo` as a user runs it.
#![cfg(feature = "cli")]

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

const TWO_PACKAGES: &str = "package:2 numa:1 core:4 pu:1";

/// One core with one InfiniBand device, whose name needs escaping.
const SMALLEST: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x2" complete_cpuset="0x2" nodeset="0x4" complete_nodeset="0x4">
    <object type="NUMANode" os_index="2" cpuset="0x2" complete_cpuset="0x2" nodeset="0x4" complete_nodeset="0x4"/>
    <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x4" complete_nodeset="0x4"/>
    <object type="OSDev" name="ib&lt;0&gt;&amp;" osdev_type="3"/>
  </object>
</topology>
"#;

fn topo(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_selvedge"));
    for variable in ["SLURM_CPUS_PER_TASK", "SELVEDGE_BIND", "SELVEDGE_MAP", "SELVEDGE_CPUS_PER_RANK"] {
        command.env_remove(variable);
    }
    command.arg("topo").args(args);
    command
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn parsed(command: &mut Command) -> Value {
    serde_json::from_str(&output(command.arg("--json"))).unwrap()
}

fn cpus(command: &mut Command) -> Value {
    parsed(command)["ranks"].as_array().unwrap().iter().map(|rank| rank["cpus"].clone()).collect()
}

fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(), "{}: {message}", output.status);
    message
}

#[test]
fn json_has_the_documented_form() {
    let expected = json!({"ranks": [
        {"rank": 0, "cpus": [0, 1, 2, 3], "numa": 0, "nic": null},
        {"rank": 1, "cpus": [4, 5, 6, 7], "numa": 1, "nic": null},
    ]});
    assert_eq!(parsed(&mut topo(&["--input", TWO_PACKAGES, "-n", "2"])), expected);
    assert_eq!(parsed(&mut topo(&["--input", " Package:2  NUMA:1\tCore:4 PU:1\r\n", "-n", "2"])), expected);
}

#[test]
fn the_table_has_a_row_for_each_rank() {
    let expected = "2 ranks on package:2 numa:1 core:4 pu:1: 2 packages, 2 NUMA nodes, 8 cores, 8 CPUs\n\n\
                    rank  cores  cpus  package  numa  cache  nic\n\
                    0     4      0-3   0        0     0      -\n\
                    1     4      4-7   1        1     1      -\n\n\
                    No RDMA device.\n";
    assert_eq!(output(&mut topo(&["--input", TWO_PACKAGES, "-n", "2"])), expected);
}

#[test]
fn one_rank_gets_all_of_this_machine() {
    assert_eq!(cpus(&mut topo(&["-n", "1"])), json!([selvedge_topo::CpuSet::inherited()]));
}

#[test]
fn options_come_from_flags_then_variables_then_slurm() {
    let two_ranks = || topo(&["--input", TWO_PACKAGES, "-n", "2"]);
    let slurm = "SLURM_CPUS_PER_TASK";
    assert_eq!(cpus(two_ranks().env(slurm, "2")), json!([[0, 1], [2, 3]]));
    assert_eq!(cpus(two_ranks().env(slurm, "8")), json!([[0, 1, 2, 3], [4, 5, 6, 7]]));
    assert_eq!(cpus(two_ranks().env(slurm, "2").env("SELVEDGE_MAP", "Cyclic")), json!([[0, 1], [4, 5]]));
    assert_eq!(cpus(two_ranks().env(slurm, "2").args(["--cpus-per-rank", "1"])), json!([[0], [1]]));
}

#[test]
fn a_file_saved_on_windows_reads_the_same_with_either_hwloc_parser() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("node: 1.xml");
    for text in [SMALLEST.to_owned(), format!("\u{feff}{}", SMALLEST.replace('\n', "\r\n"))] {
        fs::write(&file, text).unwrap();
        for libxml in ["0", "1"] {
            let placed = parsed(topo(&["--input"]).arg(&file).env("HWLOC_LIBXML", libxml));
            assert_eq!(placed, json!({"ranks": [{"rank": 0, "cpus": [1], "numa": 2, "nic": "ib<0>&"}]}));
        }
    }
}

#[test]
fn the_picture_shows_ranks_and_nics_and_keeps_names_as_text() {
    let folder = tempfile::tempdir().unwrap();
    let (file, picture) = (folder.path().join("<b>.xml"), folder.path().join("out.svg"));
    fs::write(&file, SMALLEST).unwrap();
    output(topo(&["-n", "3", "--input"]).arg(&file).arg("--svg").arg(&picture));
    let svg = fs::read_to_string(picture).unwrap();
    for shown in ["<svg ", "3 ranks on &lt;b&gt;.xml", "NUMA 2", "r0-2", "NIC ib&lt;0&gt;&amp; (InfiniBand)"] {
        assert!(svg.contains(shown), "no {shown} in {svg}");
    }
    assert!(refusal(topo(&["--svg"]).arg(folder.path())).contains("cannot write"));
}

#[test]
fn a_file_that_is_no_topology_is_named_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("bad.xml");
    let no_cpu = SMALLEST.lines().filter(|line| !line.contains("\"PU\"")).collect::<Vec<_>>().join("\n");
    let no_complete_sets = SMALLEST.replace(" complete_cpuset=\"0x2\"", "");
    let hwloc_3 = SMALLEST.replace("version=\"2.0\"", "version=\"3.0\"").replace("OSDev", "NewKind");
    let cases: [(&[u8], &str); 8] = [
        (b"", "no <topology> element"),
        (b"\x7fELF\0\xff\xfe", "no <topology> element"),
        (b"<?xml version=\"1.0\"?>\n<html/>", "no <topology> element"),
        (b"<topology version=\"2.0\"></topology>", "damaged"),
        (&SMALLEST.as_bytes()[..300], "cut short"),
        (no_cpu.as_bytes(), "not a usable hwloc topology"),
        (no_complete_sets.as_bytes(), "damaged"),
        (hwloc_3.as_bytes(), "hwloc 3"),
    ];
    for (content, cause) in cases {
        fs::write(&file, content).unwrap();
        for libxml in ["0", "1"] {
            let message = refusal(topo(&["--input"]).arg(&file).env("HWLOC_LIBXML", libxml));
            assert!(message.contains("bad.xml") && message.contains(cause), "{message}");
        }
    }
    assert!(refusal(topo(&["--input"]).arg(folder.path())).contains("cannot read"));
    assert!(refusal(topo(&["--input", "missing.xml"]).current_dir(&folder)).contains("cannot read missing.xml"));
}

#[test]
fn wrong_descriptions_and_options_are_refused() {
    assert!(refusal(&mut topo(&["--input", "package:2 teapot:3"])).contains("not a usable synthetic topology"));
    assert!(refusal(&mut topo(&["--input", "package:999 core:999 pu:999"])).contains("more than 8192 CPUs"));
    assert!(refusal(&mut topo(&["-n", "0"])).contains("from 1 to"));
    assert!(refusal(&mut topo(&["--bind", "tight"])).contains("core, cache, numa, package, none"));
    assert!(refusal(&mut topo(&["--input", TWO_PACKAGES, "--cpus-per-rank", "9"])).contains("the 8 CPUs"));
}
