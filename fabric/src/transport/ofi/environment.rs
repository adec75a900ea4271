//! The provider settings that exist only as environment variables.

use std::env;
use std::ffi::{CString, c_char};
use std::sync::atomic::{AtomicPtr, Ordering};

use parking_lot::Mutex;

use super::OpenOptions;

const UNIVERSE_SIZE: &str = "FI_UNIVERSE_SIZE";
const USE_SRX: &str = "FI_OFI_RXM_USE_SRX";
/// rxm's completion queue has 128 pinned entries for each rank of the universe. The endpoint keeps within that,
/// whatever the job's size. This many fit 32,767 entries, which is all that Soft-RoCE has.
const LARGEST_UNIVERSE: u32 = 240;

type Settings = Vec<(&'static str, String)>;

/// The variables that a job's ranks should have, less those that this process has already.
///
/// `job_id` is any text that all ranks of the job share and other jobs do not. `FI_PSM3_UUID` is left out, because it
/// would override the job's secret key, which psm3 is given directly.
pub fn job_environment(job_id: &str, size: u32) -> Vec<(&'static str, String)> {
    let shares_receives = env::var_os(USE_SRX).is_none_or(|value| value == "1");
    unset(job_settings(job_id, size, shares_receives))
}

/// Sets [`job_environment`]. libfabric reads its variables as it loads, so call this first.
pub fn prepare_environment(job_id: &str, size: u32) {
    export(job_environment(job_id, size));
}

/// Sets what depends on the rank's options.
pub(super) fn prepare_to_open(request: &OpenOptions) {
    export(unset(rank_settings(request)));
}

/// How many ranks rxm has sized its completion queue for, at least.
pub(super) fn universe() -> u32 {
    let set = env::var(UNIVERSE_SIZE).ok().and_then(|size| size.trim().parse().ok());
    set.unwrap_or(LARGEST_UNIVERSE).clamp(1, LARGEST_UNIVERSE)
}

pub(super) fn has_unshared_receives() -> bool {
    env::var_os(USE_SRX).is_some_and(|value| value == "0")
}

fn unset(mut settings: Settings) -> Settings {
    settings.retain(|(name, _)| env::var_os(name).is_none());
    settings
}

/// Adds variables although other threads may be reading the environment, as after `import numpy`.
///
/// `setenv` may free the array that a reader is walking. This publishes a longer copy, and frees nothing.
fn export(settings: Settings) {
    unsafe extern "C" {
        static mut environ: *mut *mut c_char;
    }
    static EXPORTING: Mutex<()> = Mutex::new(());

    if settings.is_empty() {
        return;
    }
    let added = settings.iter().filter_map(|(name, value)| CString::new(format!("{name}={value}")).ok());
    let _alone = EXPORTING.lock();
    // SAFETY: `environ` is null or an array that ends in null. Only a concurrent `setenv` could change it, and that is
    // unsound beside any `getenv`, such as libfabric's. A reader finds the old array or the new, both whole.
    unsafe {
        let published = AtomicPtr::from_ptr(&raw mut environ);
        let old = published.load(Ordering::Acquire);
        let present = (0..).map_while(|at| (!old.is_null()).then(|| *old.add(at)).filter(|entry| !entry.is_null()));
        let all: Vec<_> = present.chain(added.map(CString::into_raw)).chain([std::ptr::null_mut()]).collect();
        published.store(all.leak().as_mut_ptr(), Ordering::Release);
    }
}

fn job_settings(job_id: &str, size: u32, shares_receives: bool) -> Settings {
    // FNV-1a: every rank must get the same digits, whichever build it is.
    let hash = job_id.bytes().fold(0x6c62272e07bb014262b821756295c58d_u128, |hash, byte| {
        (hash ^ u128::from(byte)).wrapping_mul((1 << 88) + 0x13b)
    });
    let hex = format!("{hash:032x}");
    let uuid = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
    let mut settings = vec![
        ("FI_OPX_UUID", hex),
        ("FI_PSM2_UUID", uuid),
        (UNIVERSE_SIZE, size.clamp(1, LARGEST_UNIVERSE).to_string()),
        // Without a shared receive queue, rxm posts 2 MiB of receives for each connection.
        (USE_SRX, "1".to_owned()),
    ];
    // That queue would otherwise pin 64 MiB.
    settings.extend(shares_receives.then(|| ("FI_OFI_RXM_MSG_RX_SIZE", "512".to_owned())));
    settings
}

fn rank_settings(request: &OpenOptions) -> Settings {
    let asked = request.provider.as_deref().unwrap_or_default().to_lowercase();
    let device = request.device.as_deref().unwrap_or_default();
    // psm2 and psm3 abort a rank whose first contact with a peer takes longer, and by default that is 5 s.
    let patience = request.silence.map_or(1 << 20, |silence| silence.as_secs().min(1 << 20) + 10).to_string();
    let mut settings = vec![("FI_PSM2_CONN_TIMEOUT", patience.clone()), ("FI_PSM3_CONN_TIMEOUT", patience)];
    // A peer on the node would read a buffer through the kernel, even after an error has given it back.
    for (provider, name, value) in [
        ("shm", "FI_SHM_DISABLE_CMA", "1"),
        ("psm2", "PSM2_KASSIST_MODE", "none"),
        ("psm3", "PSM3_KASSIST_MODE", "none"),
    ] {
        settings.extend(asked.contains(provider).then(|| (name, value.to_owned())));
    }
    settings.extend(device.strip_prefix("hfi1_").map(|unit| ("FI_OPX_HFI_SELECT", unit.to_owned())));
    if asked.contains("ucx") {
        // A device's ports are listed in order, from 1.
        let ports = request.ports.iter().filter(|port| port.0 == device);
        let active = (1..).zip(ports).find(|(_, port)| port.1);
        settings.extend(active.map(|(number, _)| ("FI_UCX_DEVICES", format!("{device}:{number}"))));
    }
    settings
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn value(settings: &Settings, name: &str) -> Option<String> {
        settings.iter().find(|setting| setting.0 == name).map(|setting| setting.1.clone())
    }

    #[test]
    fn identities_have_each_providers_form_and_differ_between_jobs() {
        // The published FNV-1a value for "a".
        let job = job_settings("a", 3, true);
        assert_eq!(value(&job, "FI_OPX_UUID").unwrap(), "d228cb696f1a8caf78912b704e4a8964");
        assert_eq!(value(&job, "FI_PSM2_UUID").unwrap(), "d228cb69-6f1a-8caf-7891-2b704e4a8964");
        assert_ne!(job[0], job_settings("b", 3, true)[0]);
    }

    #[test]
    fn rxms_queues_do_not_grow_with_the_job() {
        for (size, universe) in [(3, "3"), (32_768, "240")] {
            assert_eq!(value(&job_settings("a", size, true), UNIVERSE_SIZE).unwrap(), universe);
        }
        // Unshared, the size would be that of each connection's queue.
        assert_eq!(value(&job_settings("a", 3, false), "FI_OFI_RXM_MSG_RX_SIZE"), None);
    }

    #[test]
    fn providers_are_told_the_placed_device_and_outwait_the_silence_limit() {
        let ports = [("mlx5_0", true), ("mlx5_1", false), ("mlx5_1", true)].map(|port| (port.0.to_owned(), port.1));
        let request = |provider: &str, device: &str| OpenOptions {
            provider: Some(provider.to_owned()),
            device: Some(device.to_owned()),
            ports: ports.to_vec(),
            silence: Some(Duration::from_secs(60)),
            ..OpenOptions::default()
        };
        assert_eq!(value(&rank_settings(&request("UCX", "mlx5_1")), "FI_UCX_DEVICES").unwrap(), "mlx5_1:2");
        let omni_path = rank_settings(&request("", "hfi1_1"));
        assert_eq!(value(&omni_path, "FI_OPX_HFI_SELECT").unwrap(), "1");
        assert_eq!(value(&omni_path, "FI_PSM2_CONN_TIMEOUT").unwrap(), "70");
    }

    #[test]
    fn variables_are_added_while_another_thread_reads_them() {
        let path = env::var_os("PATH");
        std::thread::scope(|scope| {
            scope.spawn(|| (0..20_000).for_each(|_| assert_eq!(env::var_os("PATH"), path)));
            for number in 0..200 {
                let name: &str = format!("EXPORTED_{number}").leak();
                export(vec![(name, number.to_string())]);
                assert_eq!(env::var(name), Ok(number.to_string()));
            }
        });
    }
}
