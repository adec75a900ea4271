//! The provider settings that exist only as environment variables.

use std::env;

use super::provider::Provider;
use crate::Threads;

const OPX_UUID: &str = "FI_OPX_UUID";
const UNIVERSE_SIZE: &str = "FI_UNIVERSE_SIZE";
const USE_SRX: &str = "FI_OFI_RXM_USE_SRX";

/// The variables that a job's ranks should have, less those that this process has already.
///
/// `job_id` is any text that all ranks of the job share and other jobs do not. `FI_PSM3_UUID` is left out, because it
/// would override the job's secret key, which psm3 is given directly.
pub fn job_environment(job_id: &str, size: u32) -> Vec<(&'static str, String)> {
    let mut wanted = settings(job_id, size);
    wanted.retain(|(name, _)| env::var_os(name).is_none());
    wanted
}

/// Sets [`job_environment`] if the process has one thread. Otherwise it changes nothing.
///
/// libfabric reads its variables as it loads, so call this first. Where a missing one matters to the provider that is
/// chosen, [`Choice::warning`](super::Choice::warning) says so.
pub fn prepare_environment(job_id: &str, size: u32) {
    if Threads::default().are_the_only_others() {
        for (name, value) in job_environment(job_id, size) {
            // SAFETY: no other thread exists, and only this one could start another.
            unsafe { env::set_var(name, value) };
        }
    }
}

/// Names the unset variables whose lack would harm this job on this provider.
pub(super) fn advice(provider: &Provider, job_id: &str, size: u32) -> Option<String> {
    let exports: Vec<_> = job_environment(job_id, size)
        .into_iter()
        .filter(|(name, _)| matters(name, provider, size))
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    (!exports.is_empty()).then(|| {
        format!(
            "provider {} needs `export {}` before the job starts; selvedge sets such variables itself only if it is \
             initialised before the program starts a thread",
            provider.0,
            exports.join(" ")
        )
    })
}

fn matters(name: &str, provider: &Provider, size: u32) -> bool {
    match name {
        OPX_UUID => provider.core() == "opx",
        UNIVERSE_SIZE | USE_SRX => provider.core() == "verbs" && size > 256,
        _ => false,
    }
}

fn settings(job_id: &str, size: u32) -> Vec<(&'static str, String)> {
    // FNV-1a: every rank must get the same digits, whichever build it is.
    let hash = job_id.bytes().fold(0x6c62272e07bb014262b821756295c58d_u128, |hash, byte| {
        (hash ^ u128::from(byte)).wrapping_mul((1 << 88) + 0x13b)
    });
    let hex = format!("{hash:032x}");
    let uuid = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
    vec![
        (OPX_UUID, hex),
        ("FI_PSM2_UUID", uuid),
        (UNIVERSE_SIZE, size.max(1).to_string()),
        // Without a shared receive queue, rxm posts 2 MiB of receives for each connection.
        (USE_SRX, "1".to_owned()),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identities_have_each_providers_form_and_differ_between_jobs() {
        // The published FNV-1a value for "a".
        let job = settings("a", 300);
        assert_eq!(job[0], (OPX_UUID, "d228cb696f1a8caf78912b704e4a8964".to_owned()));
        assert_eq!(job[1].1, "d228cb69-6f1a-8caf-7891-2b704e4a8964");
        assert_eq!(job[2], (UNIVERSE_SIZE, "300".to_owned()));
        assert_ne!(job[0], settings("b", 300)[0]);
    }

    #[test]
    fn a_process_with_threads_is_left_alone() {
        let before = job_environment("job", 4);
        std::thread::spawn(|| prepare_environment("job", 4)).join().unwrap();
        assert_eq!(job_environment("job", 4), before);
    }

    #[test]
    fn only_variables_that_the_provider_needs_are_asked_for() {
        let provider = |name: &str| Provider(name.to_owned());
        assert!(matters(OPX_UUID, &provider("opx"), 2));
        assert!(matters(UNIVERSE_SIZE, &provider("verbs;ofi_rxm"), 257));
        assert!(!matters(UNIVERSE_SIZE, &provider("verbs;ofi_rxm"), 256));
        assert!(!matters(OPX_UUID, &provider("tcp"), 1000));
    }
}
