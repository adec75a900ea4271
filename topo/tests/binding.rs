//! Real binding on the running machine, checked against what the kernel reports.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::{env, fs, thread};

use nix::libc;
use nix::sched::sched_setaffinity;
use nix::unistd::Pid;
use selvedge_topo::{Bind, CpuSet, Machine, Policy, place_self};

/// Runs the calling test's `body` in a process of its own, with `variables` set, so that it binds no other test.
fn in_own_process(variables: &[(&str, &str)], body: impl FnOnce()) {
    const MARK: &str = "SELVEDGE_TEST_OWN_PROCESS";
    if env::var_os(MARK).is_some() {
        return body();
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
    let output = child.env(MARK, "1").env_remove("SLURM_CPUS_PER_TASK").envs(variables.to_vec()).output().unwrap();
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("1 passed"),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

fn allowed_list(status: &str) -> String {
    status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap().trim().to_owned()
}

/// The distinct CPU lists of this process's threads.
fn thread_lists() -> Vec<String> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path().join("status"));
    let lists: BTreeSet<String> = tasks.map(|path| allowed_list(&fs::read_to_string(path).unwrap())).collect();
    lists.into_iter().collect()
}

/// Containers often forbid memory policies, and a kernel may be built without them.
fn has_memory_policies() -> bool {
    // SAFETY: with every pointer null, the kernel writes nothing.
    unsafe { libc::syscall(libc::SYS_get_mempolicy, 0usize, 0usize, 0usize, 0usize, 0usize) == 0 }
}

#[test]
fn started_programs_run_and_allocate_where_they_were_placed() {
    let machine = Machine::discover().unwrap();
    assert_eq!(machine.cpus().to_string(), allowed_list(&fs::read_to_string("/proc/thread-self/status").unwrap()));
    for placement in machine.place(machine.cores().len(), &Policy::default()).unwrap() {
        let binding = placement.binding();
        let mut cat = Command::new("cat");
        // SAFETY: `apply` makes only system calls.
        unsafe { cat.pre_exec(move || binding.apply()) };
        let output = cat.args(["/proc/self/status", "/proc/self/numa_maps"]).output().unwrap();
        let output = String::from_utf8(output.stdout).unwrap();
        assert_eq!(allowed_list(&output), placement.cpus.to_string());
        if has_memory_policies() {
            let heap = output.lines().find(|line| line.contains(" heap ")).unwrap();
            let (cpu, node) = (placement.cpus.iter().next().unwrap(), placement.numa);
            assert!(heap.contains(&format!(" prefer:{node} ")) && heap.contains(&format!(" N{node}=")), "{heap}");
            assert!(Path::new(&format!("/sys/devices/system/node/node{node}/cpu{cpu}")).exists());
        } else {
            println!("skipped: memory binding, which this kernel or container refuses");
        }
    }
}

#[test]
fn discovery_lists_the_kernels_rdma_devices() {
    let devices = fs::read_dir("/sys/class/infiniband").into_iter().flatten();
    let expected: BTreeSet<_> = devices.map(|device| device.unwrap().file_name().into_string().unwrap()).collect();
    let found: BTreeSet<_> = Machine::discover().unwrap().nics().iter().map(|nic| nic.name.clone()).collect();
    assert_eq!(found, expected);
}

#[test]
fn unbound_ranks_divide_their_cpus_and_bind_every_thread() {
    in_own_process(&[], || {
        let (_keep_waiting, wait) = mpsc::channel::<()>();
        thread::spawn(move || wait.recv());
        let all = CpuSet::inherited();
        let settled = place_self(all.len() - 1, &vec![all.clone(); all.len()], &Policy::default()).unwrap();
        assert_eq!((settled.placement.cpus.len(), settled.oversubscribed, settled.notice), (1, false, None));
        assert_eq!(thread_lists(), [settled.placement.cpus.to_string()]);
    });
}

#[test]
fn threads_that_the_program_has_bound_stay_where_they_are() {
    in_own_process(&[], || {
        let all = CpuSet::inherited();
        let mut mask = nix::sched::CpuSet::new();
        mask.set(all.iter().next().unwrap() as usize).unwrap();
        sched_setaffinity(Pid::from_raw(0), &mask).unwrap();
        let before = thread_lists();
        assert_eq!(CpuSet::of_process(), all);
        let settled = place_self(all.len() - 1, &vec![all.clone(); all.len()], &Policy::default()).unwrap();
        assert_eq!((thread_lists(), settled.placement.cpus), (before, all));
    });
}

#[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
#[test]
fn a_described_machine_trips_no_floating_point_trap() {
    unsafe extern "C" {
        safe fn feenableexcept(traps: i32) -> i32;
        safe fn fedisableexcept(traps: i32) -> i32;
    }
    const INVALID_ZERO_OVERFLOW: i32 = 0x0d;
    let xml = r#"<?xml version="1.0"?>
<topology version="2.0"><object type="Machine" os_index="0" SETS>
        <object type="NUMANode" os_index="0" SETS/><object type="PU" os_index="0" SETS/></object></topology>"#;
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, xml.replace("SETS", r#"cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1""#))
        .unwrap();
    in_own_process(&[("HWLOC_XMLFILE", file.path().to_str().unwrap()), ("HWLOC_THISSYSTEM", "1")], || {
        feenableexcept(INVALID_ZERO_OVERFLOW);
        let described = place_self(0, &[[0].into_iter().collect()], &Policy { bind: Bind::None, ..Policy::default() });
        let quotient = selvedge_topo::without_float_traps(|| std::hint::black_box(1.0 / std::hint::black_box(0.0)));
        assert_eq!(fedisableexcept(INVALID_ZERO_OVERFLOW), INVALID_ZERO_OVERFLOW);
        assert_eq!((described.unwrap().placement.spans_numa_nodes, quotient), (false, f64::INFINITY));
    });
}

#[test]
fn placement_stays_inside_a_mask_of_one_cpu() {
    in_own_process(&[], || {
        let last = CpuSet::inherited().iter().last().unwrap();
        let mut mask = nix::sched::CpuSet::new();
        mask.set(last as usize).unwrap();
        for thread in [Pid::this(), Pid::from_raw(0)] {
            sched_setaffinity(thread, &mask).unwrap();
        }
        let only: CpuSet = [last].into_iter().collect();

        let placements = Machine::discover().unwrap().place(3, &Policy::default()).unwrap();
        assert!(placements.iter().all(|placement| placement.cpus == only));
        let settled = place_self(0, &vec![CpuSet::inherited(); 3], &Policy::default()).unwrap();
        assert_eq!((settled.placement.cpus, settled.oversubscribed), (only, true));
        assert_eq!(thread_lists(), [last.to_string()]);
    });
}

#[test]
fn ranks_that_their_launcher_bound_are_described_and_not_moved() {
    in_own_process(&[("HWLOC_SYNTHETIC", "package:2 numa:1 l3:2 core:2 pu:1"), ("HWLOC_THISSYSTEM", "1")], || {
        let before = thread_lists();
        let inherited: Vec<CpuSet> = [0..1, 0..1, 6..8].map(Iterator::collect).into();
        let policy = Policy { cpus_per_rank: Some(1), ..Policy::default() };
        let last = place_self(2, &inherited, &policy).unwrap();
        let location = last.placement.location(0);
        assert_eq!((location.package, location.cache), (1, 3));
        assert_eq!((&last.placement.cpus, last.oversubscribed), (&inherited[2], false));
        assert!(place_self(0, &inherited, &policy).unwrap().oversubscribed);
        assert_eq!(thread_lists(), before);
    });
}

/// Settles the second of two ranks that inherited the same CPUs, checks that nothing moved, and gives the notice.
fn settle_in_place(policy: Policy) -> Option<String> {
    let all = CpuSet::inherited();
    let settled = place_self(1, &[all.clone(), all.clone()], &policy).unwrap();
    assert_eq!(thread_lists(), [all.to_string()]);
    assert_eq!(settled.placement.cpus, all);
    settled.notice
}

#[test]
fn bind_none_leaves_ranks_alone() {
    in_own_process(&[], || assert_eq!(settle_in_place(Policy { bind: Bind::None, ..Policy::default() }), None));
}

#[test]
fn ranks_that_open_mpi_bound_to_one_package_are_not_moved() {
    in_own_process(&[("OMPI_MCA_orte_bound_at_launch", "1")], || assert_eq!(settle_in_place(Policy::default()), None));
}

#[test]
fn a_rank_that_cannot_discover_its_machine_runs_unbound_with_a_notice() {
    in_own_process(&[("HWLOC_SYNTHETIC", "package:2 core:2 pu:1")], || {
        let notice = settle_in_place(Policy::default()).unwrap();
        assert!(notice.contains("cannot discover") && notice.contains("HWLOC_SYNTHETIC"), "{notice}");
    });
}
